"""`tpi job …`."""

from pathlib import Path
from typing import Annotated

import typer

from tpi import text
from tpi.cli import after_command, job_access, job_history, job_monitoring, job_scalars, job_view, job_why, terminal
from tpi.cli.job_flags import Fresh, Listen, with_overrides
from tpi.cli.job_follow import announce, consent, exit_as, follow_job, job_of
from tpi.cli.options import JobId, Json, cluster_ids, template_names
from tpi.formats.job_record import DEFAULT_GRACE
from tpi.formats.job_status import jobs_in
from tpi.jobs import descriptions

app = typer.Typer(help="Push jobs, follow them, and pull their outputs.", no_args_is_help=True)

Teardown = Annotated[
    bool,
    typer.Option("--teardown", help="Then archive and destroy the cluster, once it is idle. If shared, admins only."),
]


@app.command()
@after_command.only_reminds
def init(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Writes NAME.tp.toml.")] = None,
    template: Annotated[
        str, typer.Option(metavar="NAME", autocompletion=template_names, help="See `tpi job template list`.")
    ] = "simple",
    json: Json = False,
) -> None:
    """Write a job file to fill in. Never overwrites."""
    from tpi.jobs.template import write_job_file

    path = write_job_file(Path(), name, template)
    if json:
        terminal.show_json({"file": str(path)})
    else:
        terminal.show(str(path))


@app.command()
@with_overrides
@after_command.changes_jobs
def push(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A job file, whose folder is uploaded, or a folder.")],
    cluster: Annotated[
        str | None,
        typer.Argument(
            metavar="[CLUSTER]",
            autocompletion=cluster_ids,
            help="By default TPI_CLUSTER_ID, else one with a group of the job's instance_type, else a new one of "
            "that type, else the only one.",
        ),
    ] = None,
    listen: Listen = False,
    fresh: Fresh = False,
    teardown: Teardown = False,
    json: Json = False,
    **overrides: object,
) -> None:
    """Queue a job or a sweep, and print its id. Flags override the file."""
    from tpi import api

    reporter = terminal.TerminalReporter()
    job = api.push(file, cluster, keys=overrides, fresh=fresh, teardown=teardown, consent=consent, reporter=reporter)
    announce(job.queued, listen, json)


@app.command("ls", hidden=True)
@app.command("list")
@after_command.only_reminds
def list_jobs(
    cluster: Annotated[
        str | None, typer.Option("--cluster", "-c", autocompletion=cluster_ids, help="Only this cluster's.")
    ] = None,
    org: Annotated[bool, typer.Option("--org", help="Everyone's.")] = False,
    tag: Annotated[list[str] | None, typer.Option(help="Only those with this tag, and any others given.")] = None,
    status: Annotated[list[str] | None, typer.Option(help="Only those of this status, or any other given.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this person's.")] = None,
    sweep: Annotated[str | None, typer.Option(metavar="ID", help="Only this sweep's.")] = None,
    sort: job_scalars.Sort = None,
    json: Json = False,
) -> None:
    """List your jobs, newest first."""
    from tpi import api

    statuses = [name for names in status or () for name in names.split(",")]
    found = api.list_jobs(
        cluster,
        everyone=org,
        tags=tag or (),
        status=statuses,
        user=user,
        sweep=sweep,
        sort=sort,
        reporter=terminal.TerminalReporter(),
    )
    jobs = [job for each in found for job in jobs_in(each.last_info)]
    if json:
        terminal.show_json(jobs)
    elif jobs and sort:
        job_scalars.show_ranking(jobs)
    elif jobs:
        job_view.show_list(jobs)
    elif tag or status or user or sweep:
        terminal.say("No job matches.")
    else:
        terminal.say("You have no jobs. Start with `tpi job init`.")


@app.command()
@after_command.only_reminds
def info(job_id: JobId, json: Json = False) -> None:
    """Show a job or a sweep."""
    job_view.show(job_of(job_id).info(), json)


@app.command()
@after_command.only_reminds
def listen(
    job_id: JobId,
    tail: Annotated[int | None, typer.Option(min=0, metavar="N", help="Start with the last N lines.")] = None,
    follow: Annotated[bool, typer.Option(help="Go on until the job ends.")] = True,
    worker: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this worker's log, from 0.")] = None,
    attempt: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only this attempt's, from 1.")] = None,
    json: Json = False,
) -> None:
    """Stream a job's log. Ctrl-C only detaches. Exits 10 for Error, 11 for Failed and 12 for Canceled."""
    exit_as(follow_job(job_id, log=True, json=json, follow=follow, tail=tail, worker=worker, attempt=attempt))


@app.command()
@after_command.awaits_job
def wait(job_id: JobId, json: Json = False) -> None:
    """Wait for a job or a sweep to end. Exits 10 for Error, 11 for Failed and 12 for Canceled."""
    exit_as(follow_job(job_id, log=False, json=json))


@app.command()
@after_command.awaits_job
def pull(
    job_id: JobId,
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PATH]...", help="Only these files, folders or wildcards, outputs or not."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="All that the job wrote, not only its outputs.")] = False,
    to: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, the folder pushed from.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that differ.")] = False,
    source: Annotated[bool, typer.Option("--source", help="The files that were pushed, by default into ./ID.")] = False,
    json: Json = False,
) -> None:
    """Fetch a job's outputs, even while it runs. Run it again to resume."""
    pulled = job_of(job_id).pull(*paths or (), to=to, force=force, source=source, everything=everything)
    if json:
        terminal.show_json(pulled)
        return
    if pulled["files"]:
        typer.echo("\n".join(map(text.printable, pulled["files"])))
    for each in pulled.get("jobs", ()):
        terminal.say(f"{each['id']}/  " + " ".join(f"{name}={value}" for name, value in each["values"].items()))
    fetched = descriptions.amount({"files": len(pulled["files"]), "size": pulled["size"]})
    had = f" It had {text.count(pulled['unchanged'], 'file')} already." if pulled["unchanged"] else ""
    terminal.say(f"Pulled {fetched} to {pulled['to']}.{had}")
    if index := pulled.get("index"):
        terminal.say(f"{index} lists each folder's values.")


@app.command()
@after_command.changes_jobs
def cancel(
    job_id: JobId,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until its outputs are saved.")] = False,
    grace: Annotated[
        int,
        typer.Option(min=0, max=86_400, metavar="SECONDS", help="Time to checkpoint, from SIGTERM to SIGKILL."),
    ] = DEFAULT_GRACE,
    teardown: Teardown = False,
    json: Json = False,
) -> None:
    """Stop a job or a sweep, and save its outputs."""
    canceled = job_of(job_id)
    was_active, job = canceled.cancel(grace=grace, teardown=teardown, consent=consent), canceled.last_info
    if teardown:
        terminal.say(job_view.teardown_notice(job["cluster"]))
    if wait and was_active:
        follow_job(job_id, log=False, json=json)
    elif json:
        terminal.show_json(job)
    elif was_active:
        job_view.say_outcome(job)
    else:
        terminal.say(f"Job {job_id} had already ended as {job['status']}.")


@app.command("rm", hidden=True)
@app.command()
@after_command.changes_jobs
def delete(job_id: JobId, json: Json = False) -> None:
    """Remove a finished job's record, its log and all that it wrote from the cluster. Asks first."""
    from tpi.jobs import client
    from tpi.node.jobs.records import check_id, require_final

    job = job_of(check_id(job_id)).info()
    require_final(job)
    what = f"the {len(job['jobs'])} jobs of sweep {job_id}" if "jobs" in job else f"job {job_id}"
    question = f"Delete {what} from '{job['cluster']}', with logs and all written files?"
    saved = [each["outputs"] for each in jobs_in(job) if each["outputs"]]
    if files := sum(outputs["files"] for outputs in saved):
        amount = descriptions.amount({"files": files, "size": sum(outputs["size"] for outputs in saved)})
        question = f"The outputs are {amount}. {question}"
    terminal.confirm(question)
    deleted = client.delete(job_id, terminal.TerminalReporter())
    if json:
        terminal.show_json(deleted)
    else:
        terminal.say(f"Deleted {what}.")


for part in (job_access, job_monitoring, job_why, job_history):
    app.add_typer(part.app)
