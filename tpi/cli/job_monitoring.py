"""`tpi job events`, `workers` and `metrics`."""

import shutil
import sys
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from tpi import text
from tpi.cli import after_command, job_scalars, plots, terminal
from tpi.cli.job_follow import job_of
from tpi.cli.options import JobId, Json, job_ids
from tpi.errors import BadInput
from tpi.jobs import descriptions

if TYPE_CHECKING:
    from tpi.formats.job_monitoring import Worker, WorkerHistory
    from tpi.formats.job_verbs import MetricsReply, WorkersReply
    from tpi.jobs.monitoring import Reply
    from tpi.jobs.readings import Kind

app = typer.Typer()

Follow = Annotated[bool, typer.Option("--follow", "-f", help="Until the job ends. With --json, a line for each.")]

_SHOWN_WORKERS = 8


def _watch(look: "Callable[[], Reply]", show: "Callable[[Reply], None]", follow: bool) -> None:
    """Show a reply, or with `follow` each new one in the place of the last."""
    from tpi.jobs import monitoring

    for number, reply in enumerate(monitoring.until_it_ends(look) if follow else [look()]):
        if follow and sys.stdout.isatty():
            typer.echo("\033[H\033[2J", nl=False)
        elif number:
            typer.echo()
        show(reply)


@app.command()
@after_command.only_reminds
def events(job_id: JobId, follow: Follow = False, json: Json = False) -> None:
    """Show a job's timeline: statuses, placement, commands, retries, warnings and faults of its nodes."""
    from tpi.jobs import monitoring

    if json and not follow:
        terminal.show_json(monitoring.events(job_id)["events"])
        return
    for event in monitoring.follow_events(job_id) if follow else monitoring.events(job_id)["events"]:
        if json:
            terminal.show_json_line(event)
        else:
            message = event["message"].replace("\n", "\\n")
            terminal.show(f"{descriptions.local_time(event['time']) or '-':19}  {event['kind']:9}  {message}")


@app.command()
@after_command.only_reminds
def workers(job_id: JobId, follow: Follow = False, json: Json = False) -> None:
    """Show each worker's node, status, allocation, hardware and current use."""
    from tpi.jobs import monitoring

    if json and follow:
        for reply in monitoring.until_it_ends(lambda: monitoring.workers(job_id)):
            terminal.show_json_line(reply["workers"])
    elif json:
        terminal.show_json(monitoring.workers(job_id)["workers"])
    else:
        _watch(lambda: monitoring.workers(job_id), _show_workers, follow)


def _show_workers(reply: "WorkersReply") -> None:
    from tpi.jobs import readings

    def row(worker: "Worker") -> list[object]:
        known = [worker["id"], worker["node"], worker["status"], readings.allocation(worker)]
        return [*known, *readings.use(worker), readings.hardware(worker)]

    if not reply["workers"]:
        terminal.say(f"Job {reply['job']['id']} is {reply['job']['status']}, and has had no workers.")
        return
    header = ("WORKER", "NODE", "STATUS", "ALLOCATION", *map(str.upper, readings.USE), "HARDWARE")
    terminal.show_table(header, map(row, reply["workers"]))


@app.command()
@after_command.only_reminds
def metrics(
    job_id: Annotated[
        str | None,
        typer.Argument(metavar="ID", autocompletion=job_ids, help="With --prometheus, by default all that you run."),
    ] = None,
    worker: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this worker, from 0.")] = None,
    attempt: Annotated[int | None, typer.Option(min=1, metavar="N", help="This attempt. [default: the last]")] = None,
    only: Annotated[str | None, typer.Option(metavar="NAME", help="Larger plots of these: loss, gpu, power…")] = None,
    follow: Follow = False,
    json: Json = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="The current readings, in its text format.")] = False,
) -> None:
    """Plot the scalars that a job logs, and each worker's use of CPU, memory, network and GPUs."""
    from tpi.jobs import monitoring, readings
    from tpi.node.jobs.records import FINAL

    if prometheus:
        if follow or json or only or attempt or worker is not None:
            raise BadInput("--prometheus gives all the current readings once, and takes no other option.")
        _show_prometheus([monitoring.workers(job_id)] if job_id else monitoring.running())
        return
    if not (job := job_id):
        raise BadInput("Name a job. See `tpi job list`.")
    wanted = (only or "").lower().replace("utiliz", "utilis").replace("-", " ").replace("_", " ")
    kinds = [kind for kind in readings.KINDS.values() if wanted in kind.label.lower()]
    if json and only and kinds:
        raise BadInput("With --json, --only chooses among scalars. Without it, --json has every reading.")
    reporter = terminal.TerminalReporter()

    def look() -> "MetricsReply":
        reply = job_of(job).metrics(worker=worker, attempt=attempt, points=None if json else 400)
        scalars = monitoring.scalars_like(reply, only or "")
        if not kinds and not scalars and (not follow or reply["job"]["status"] in FINAL):
            raise _nothing_like(only, reply)
        return reply | {"scalars": scalars}

    if json and follow and only:
        for value in monitoring.follow_scalars(job, only, reporter):
            terminal.show_json_line(value)
        look()  # It says so if the job never had such a scalar.
    elif json and follow:
        for sample in monitoring.follow_samples(job, worker=worker, attempt=attempt):
            terminal.show_json_line(sample)
    elif json:
        _show_metrics_json(look())
    else:
        _watch(look, lambda reply: _show_metrics(reply, kinds, 6 if only else 1), follow)


def _nothing_like(only: str | None, reply: "MetricsReply") -> BadInput:
    from tpi.jobs import ranking, readings

    labels = ", ".join(kind.label.lower() for kind in readings.KINDS.values())
    scalars = ranking.choices([scalar["name"] for scalar in reply["scalars"]])
    logged = f"Or of its scalars: {scalars}." if scalars else f"Job {reply['job']['id']} has logged no scalars."
    return BadInput("\n".join([f"--only {only}: expected part of: {labels}.", logged, *reply.get("warnings", ())]))


def _show_prometheus(replies: "list[WorkersReply]") -> None:
    from tpi.jobs import monitoring, readings
    from tpi.node.jobs.records import FINAL

    jobs = [reply["job"] for reply in replies if reply["job"]["status"] not in FINAL]
    scalars = monitoring.latest_scalars(jobs, terminal.TerminalReporter())
    typer.echo(readings.prometheus(replies) + readings.prometheus_scalars(jobs, scalars), nl=False)


def _warn_of_scalars(reply: "MetricsReply") -> None:
    for warning in reply.get("warnings", ()):
        terminal.warn(warning)
    if unread := reply.get("unread"):
        terminal.warn(f"The last {text.size(unread)} of its scalars have yet to be read.")


def _show_metrics_json(reply: "MetricsReply") -> None:
    job = reply["job"]
    terminal.show_json(
        {
            "id": job["id"],
            "status": job["status"],
            "cluster": job["cluster"],
            "exit_code": job["exit_code"],
            "attempt": reply["attempt"],
            "workers": reply["workers"],
            "scalars": reply["scalars"],
        }
    )
    _warn_of_scalars(reply)


def _show_metrics(reply: "MetricsReply", kinds: "list[Kind]", height: int) -> None:
    job, sampled = reply["job"], [worker for worker in reply["workers"] if worker["samples"] and kinds]
    if kinds and not sampled:
        terminal.say(f"Job {job['id']} is {job['status']}, and has no samples. The first comes after 1.3 seconds.")
    for worker in sampled[:_SHOWN_WORKERS]:
        _plot_worker(worker, kinds, height)
    if len(sampled) > _SHOWN_WORKERS:
        terminal.say(f"--worker N shows one of the other {len(sampled) - _SHOWN_WORKERS} workers.")
    if reply["scalars"]:
        job_scalars.plot(reply["scalars"], height)
    elif not kinds:
        terminal.say(f"Job {job['id']} is {job['status']}, and has no such scalar yet.")
    _warn_of_scalars(reply)


def _plot_worker(worker: "WorkerHistory", kinds: "list[Kind]", height: int) -> None:
    from tpi.jobs import readings

    samples, width = worker["samples"], max(10, shutil.get_terminal_size().columns - 56)
    ends = [datetime.fromisoformat(sample["time"] or "").timestamp() for sample in samples]
    spans = [sample["seconds"] for sample in samples]
    took = text.duration(ends[-1] - ends[0] + spans[0])
    terminal.show(
        f"Worker {worker['id']} on {worker['node']}: {took}, until {descriptions.local_time(samples[-1]['time'])}"
    )
    terminal.show(f"{'':{22 + width}}{'LAST':>14}{'PEAK':>14}")
    for kind in kinds:
        for index, values in readings.series(kind, samples):
            peak = max(value for value in values if value is not None)
            top = 100 if kind.unit == "%" else peak
            *upper, last = plots.draw(plots.columns(ends, spans, values, width), top, height)
            for number, row in enumerate(upper):
                terminal.show(f"{'' if number else kind.show(top):>20}  {row}".rstrip())
            label = kind.label.replace("GPU", f"GPU {index}")
            terminal.show(f"  {label:20}{last}{kind.show(values[-1]):>14}{kind.show(peak):>14}")
    if any(kind in readings.OF_A_GPU for kind in kinds):
        with_readings = {index for kind in readings.OF_A_GPU for index, _ in readings.series(kind, samples)}
        why = " (a placeholder)" if worker["hardware"] and worker["hardware"]["placeholder_gpus"] else ""
        for gpu in samples[0]["gpus"]:
            if gpu["index"] not in with_readings:
                terminal.show(f"  {'GPU ' + str(gpu['index']):20}{readings.NO_READINGS}{why}")
