"""`tpi job events`, `workers` and `metrics`."""

import json as jsonlib
import shutil
import sys
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any

import typer

from tpi import text
from tpi.cli import plots, terminal
from tpi.cli.options import JobId, Json, job_ids
from tpi.errors import BadInput
from tpi.jobs import descriptions

app = typer.Typer()

Follow = Annotated[bool, typer.Option("--follow", "-f", help="Until the job ends. With --json, a line for each.")]
Reply = dict[str, Any]

_SHOWN_WORKERS = 8


def _line(value: Any) -> None:
    typer.echo(jsonlib.dumps(value))


def _watch(look: Callable[[], Reply], show: Callable[[Reply], None], follow: bool) -> None:
    from tpi.jobs import observe

    for number, reply in enumerate(observe.until_it_ends(look) if follow else [look()]):
        if follow and sys.stdout.isatty():
            typer.echo("\033[H\033[2J", nl=False)
        elif number:
            typer.echo()
        show(reply)


@app.command()
def events(job_id: JobId, follow: Follow = False, json: Json = False) -> None:
    """Show a job's timeline: statuses, placement, commands, retries, warnings and faults of its nodes."""
    from tpi.jobs import observe

    if json and not follow:
        terminal.show_json(observe.events(job_id)["events"])
        return
    for event in observe.follow_events(job_id) if follow else observe.events(job_id)["events"]:
        if json:
            _line(event)
        else:
            message = event["message"].replace("\n", "\\n")
            terminal.show(f"{descriptions.local_time(event['time']) or '-':19}  {event['kind']:9}  {message}")


@app.command()
def workers(job_id: JobId, follow: Follow = False, json: Json = False) -> None:
    """Show each worker's node, status, allocation, hardware and current use."""
    from tpi.jobs import observe

    if json and follow:
        for reply in observe.until_it_ends(lambda: observe.workers(job_id)):
            _line(reply["workers"])
    elif json:
        terminal.show_json(observe.workers(job_id)["workers"])
    else:
        _watch(lambda: observe.workers(job_id), _show_workers, follow)


def _show_workers(reply: Reply) -> None:
    from tpi.jobs import readings

    def row(worker: Reply) -> list[object]:
        known = [worker["id"], worker["node"], worker["status"], readings.allocation(worker)]
        return [*known, *readings.use(worker), readings.hardware(worker)]

    if not reply["workers"]:
        terminal.say(f"Job {reply['job']['id']} is {reply['job']['status']}, and has had no workers.")
        return
    header = ("WORKER", "NODE", "STATUS", "ALLOCATION", *map(str.upper, readings.USE), "HARDWARE")
    terminal.show_table(header, map(row, reply["workers"]))


@app.command()
def metrics(
    job_id: Annotated[
        str | None,
        typer.Argument(metavar="ID", autocompletion=job_ids, help="With --prometheus, by default all that you run."),
    ] = None,
    worker: Annotated[int | None, typer.Option(min=0, metavar="N", help="Only this worker, from 0.")] = None,
    attempt: Annotated[int | None, typer.Option(min=1, metavar="N", help="This attempt. [default: the last]")] = None,
    only: Annotated[str | None, typer.Option(metavar="NAME", help="Larger plots of these: cpu, gpu, power…")] = None,
    follow: Follow = False,
    json: Json = False,
    prometheus: Annotated[bool, typer.Option("--prometheus", help="The current readings, in its text format.")] = False,
) -> None:
    """Plot each worker's use of CPU, memory, network and GPUs."""
    from tpi.jobs import observe, readings

    if prometheus:
        if follow or json or only or attempt or worker is not None:
            raise BadInput("--prometheus gives all the current readings once, and takes no other option.")
        typer.echo(readings.prometheus([observe.workers(job_id)] if job_id else observe.running()), nl=False)
        return
    if not (job := job_id):
        raise BadInput("Name a job. See `tpi job list`.")
    wanted = (only or "").lower().replace("utiliz", "utilis").replace("-", " ").replace("_", " ")
    if not (kinds := [kind for kind in readings.KINDS.values() if wanted in kind.label.lower()]):
        raise BadInput(
            f"--only {only}: expected part of: {', '.join(k.label.lower() for k in readings.KINDS.values())}."
        )
    if json and only:
        raise BadInput("--only chooses plots. --json has every reading.")
    if json and follow:
        for sample in observe.follow_samples(job, worker=worker, attempt=attempt):
            _line(sample)
    elif json:
        reply = observe.metrics(job, worker=worker, attempt=attempt)
        of_the_job = {key: reply["job"][key] for key in ("id", "status", "cluster", "exit_code")}
        terminal.show_json(of_the_job | {"attempt": reply["attempt"], "workers": reply["workers"]})
    else:
        _watch(
            lambda: observe.metrics(job, worker=worker, attempt=attempt, points=400),
            lambda reply: _show_metrics(reply, [kind.key for kind in kinds], 6 if only else 1),
            follow,
        )


def _show_metrics(reply: Reply, keys: list[str], height: int) -> None:
    job, sampled = reply["job"], [worker for worker in reply["workers"] if worker["samples"]]
    if not sampled:
        terminal.say(f"Job {job['id']} is {job['status']}, and has no samples. The first comes after 1.3 seconds.")
    for worker in sampled[:_SHOWN_WORKERS]:
        _plot_worker(worker, keys, height)
    if len(sampled) > _SHOWN_WORKERS:
        terminal.say(f"--worker N shows one of the other {len(sampled) - _SHOWN_WORKERS} workers.")


def _plot_worker(worker: Reply, keys: list[str], height: int) -> None:
    from tpi.jobs import readings

    samples, width = worker["samples"], max(10, shutil.get_terminal_size().columns - 56)
    ends = [datetime.fromisoformat(sample["time"]).timestamp() for sample in samples]
    spans = [sample["seconds"] for sample in samples]
    took = text.duration(ends[-1] - ends[0] + spans[0])
    terminal.show(
        f"Worker {worker['id']} on {worker['node']}: {took}, until {descriptions.local_time(samples[-1]['time'])}"
    )
    terminal.show(f"{'':{22 + width}}{'LAST':>14}{'PEAK':>14}")
    for kind in map(readings.KINDS.__getitem__, keys):
        for index, values in readings.series(kind, samples):
            peak = max(value for value in values if value is not None)
            top = 100 if kind.unit == "%" else peak
            *upper, last = plots.draw(plots.columns(ends, spans, values, width), top, height)
            for number, row in enumerate(upper):
                terminal.show(f"{'' if number else kind.show(top):>20}  {row}".rstrip())
            label = kind.label.replace("GPU", f"GPU {index}")
            terminal.show(f"  {label:20}{last}{kind.show(values[-1]):>14}{kind.show(peak):>14}")
    if any(readings.KINDS[key] in readings.OF_A_GPU for key in keys):
        read = {index for kind in readings.OF_A_GPU for index, _ in readings.series(kind, samples)}
        for gpu in (gpu for gpu in samples[0]["gpus"] if gpu["index"] not in read):
            why = " (a placeholder)" * worker["hardware"]["placeholder_gpus"]
            terminal.show(f"  {'GPU ' + str(gpu['index']):20}{readings.NO_READINGS}{why}")
