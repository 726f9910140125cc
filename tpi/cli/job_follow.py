"""Following a job until it ends, and exiting as it did."""

from functools import partial
from typing import Any

import typer

from tpi.cli import job_view, terminal
from tpi.node.jobs.records import FINAL


def follow_job(job_id: str, *, log: bool, json: bool, follow: bool = True, **which: Any) -> dict[str, Any]:
    """With --json the log goes to standard error, which leaves standard output to the result."""
    from tpi.jobs.listen import listen

    write = partial(terminal.write_bytes, err=json) if log else None
    try:
        job = listen(job_id, write, follow=follow, reporter=terminal.TerminalReporter(), **which)
    except KeyboardInterrupt:
        terminal.say(f"\nDetached; the job goes on. See `tpi job listen {job_id}` and `tpi job cancel {job_id}`.")
        raise
    if json:
        terminal.show_json(job)
    elif follow or job["status"] in FINAL:
        job_view.say_outcome(job)
    return job


def exit_as(job: dict[str, Any]) -> None:
    raise typer.Exit(FINAL.get(job["status"], 0))


def announce(job: dict[str, Any], listen: bool, json: bool) -> None:
    """What `push` and `rerun` do once the job is queued."""
    terminal.say(job_view.queued(job))
    if not json:
        terminal.show(job["id"])
    if listen:
        exit_as(follow_job(job["id"], log=True, json=json))
    if json:
        terminal.show_json(job)
