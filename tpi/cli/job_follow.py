"""Following a job until it ends, and exiting as it did."""

from functools import partial
from typing import TYPE_CHECKING

import typer

from tpi.cli import job_view, terminal
from tpi.formats.job_status import JobOrSweep, QueuedJob

if TYPE_CHECKING:
    from tpi import api


def job_of(job_id: str) -> "api.Job":
    """A job whose progress is shown on the terminal."""
    from tpi import api

    return api.Job(job_id, reporter=terminal.TerminalReporter())


def consent(question: str) -> bool:
    terminal.confirm(question)
    return True


def follow_job(
    job_id: str,
    *,
    log: bool,
    json: bool,
    follow: bool = True,
    tail: int | None = None,
    worker: int | None = None,
    attempt: int | None = None,
) -> JobOrSweep:
    """Wait for a job, with `log` printing that, and say how it ended. With `json` the log goes to standard error."""
    from tpi.node.jobs.records import FINAL

    write = partial(terminal.write_bytes, err=json) if log else None
    try:
        job = job_of(job_id).follow(write, follow=follow, tail=tail, worker=worker, attempt=attempt)
    except KeyboardInterrupt:
        terminal.say(f"\nDetached; the job goes on. See `tpi job listen {job_id}` and `tpi job cancel {job_id}`.")
        raise
    if json:
        terminal.show_json(job)
    elif follow or job["status"] in FINAL:
        job_view.say_outcome(job)
    return job


def exit_as(job: JobOrSweep) -> None:
    """Exit with the status that stands for how the job ended, or 0 if it has not."""
    from tpi.node.jobs.records import FINAL

    raise typer.Exit(FINAL.get(job["status"], 0))


def announce(job: QueuedJob, listen: bool, json: bool) -> None:
    """What `push` and `rerun` do once the job is queued."""
    terminal.say(job_view.queued_notice(job))
    if not json:
        terminal.show(job["id"])
    if listen:
        exit_as(follow_job(job["id"], log=True, json=json))
    if json:
        terminal.show_json(job)
