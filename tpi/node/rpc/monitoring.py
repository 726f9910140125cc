"""The requests that show what a job is doing: its events, its workers and their metrics."""

import time
from datetime import datetime
from typing import Any

from tpi import text
from tpi.errors import BadInput
from tpi.files import read_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor, Node
from tpi.formats.wire import Message
from tpi.node.jobs import events, metrics, status
from tpi.node.jobs.records import CANCELING, COMPLETED, FINAL, RUNNING, Attempt, Record

Job = dict[str, Any]
_STALE = 30
_MOST_SAMPLES = 50_000  # In one reply, over all workers.


def _found(request: Message) -> tuple[Job, Record]:
    record = Record.find(request["id"])
    return status.describe([record])[0], record


def timeline(request: Message) -> Message:
    job, record = _found(request)
    return {"job": job, "events": events.timeline(job, record)}


def workers(request: Message) -> Message:
    job, record = _found(request)
    return {"job": job, "workers": workers_of(job, record, Descriptor.read(layout.DESCRIPTOR))}


def history(request: Message) -> Message:
    return history_of(*_found(request), request)


def _begun(job: Job, number: int | None = None) -> dict[str, Any]:
    """That attempt, or else the last that had nodes."""
    attempts: list[dict[str, Any]] = job["attempts"]
    if number is None:
        return next((attempt for attempt in reversed(attempts) if attempt["nodes"]), attempts[-1])
    if chosen := [attempt for attempt in attempts if attempt["attempt"] == number]:
        return chosen[0]
    raise BadInput(f"--attempt {number}: job {job['id']} has had {text.count(len(attempts), 'attempt')}.")


def _status(job: Job, attempt: dict[str, Any], rank: int, state: dict[str, Any]) -> str:
    """A worker that did not fail itself has either completed, or been stopped with the rest."""
    blamed = job["failed_worker"] if attempt is job["attempts"][-1] else None
    if attempt["status"] in FINAL and (blamed == rank or attempt["status"] == COMPLETED):
        return str(attempt["status"])
    if state.get("finished"):
        return COMPLETED
    if attempt["status"] in FINAL:
        return str(attempt["status"]) if blamed is None else "Stopped"
    return CANCELING if attempt["status"] == CANCELING else RUNNING if state else "Starting"


def workers_of(job: Job, record: Record, cluster: Descriptor | None) -> list[dict[str, Any]]:
    """`use` is the latest sample of a worker that still runs."""
    shown, found = _begun(job), []
    attempt, nodes = Attempt(record, shown["attempt"]), {node.name: node for node in cluster.nodes} if cluster else {}
    for rank, name in enumerate(shown["nodes"]):
        try:
            state = read_json(attempt.worker_file(rank)) or {}
        except ValueError:
            state = {}
        hardware, rows = metrics.read(attempt.metrics(rank), latest=True)
        now = _status(job, shown, rank, state)
        is_active = now in (RUNNING, CANCELING)
        rows = [row for row in rows[-1:] if row[0] > time.time() - max(_STALE, 5 * row[1])]  # Or its sampler hangs.
        found.append(
            {
                "id": rank,
                "status": now,
                "attempt": attempt.number,
                "node": name,
                "command": state.get("command") if is_active else None,
                "allocation": job["resources"],
                "hardware": hardware or as_configured(nodes.get(name), job["placeholder_gpus"]),
                "use": next(metrics.samples(hardware, rows), None) if hardware and is_active else None,
            }
        )
    return found


def as_configured(node: Node | None, placeholder_gpus: bool) -> dict[str, Any]:
    """The hardware, as far as the descriptor knows it."""
    known = {"cpus": node and node.cpus, "memory_mb": node and node.memory_mb, "gpu_model": node and node.gpu_model}
    return {"cpu_model": None, **known, "placeholder_gpus": placeholder_gpus, "gpus": []}


def history_of(job: Job, record: Record, request: Message) -> Message:
    shown, only = _begun(job, request.get("attempt")), request.get("worker")
    if only is not None and only >= (count := max(len(shown["nodes"]), job["nodes"] or 1)):
        raise BadInput(f"--worker {only}: job {job['id']} has {text.count(count, 'worker')}, from 0.")
    attempt, found = Attempt(record, shown["attempt"]), []
    chosen = [(rank, node) for rank, node in enumerate(shown["nodes"]) if only in (None, rank)]
    since = datetime.fromisoformat(request["since"]).timestamp() + 0.0015 if request.get("since") else 0
    points = min(request.get("points") or metrics.MOST + 1, _MOST_SAMPLES // max(1, len(chosen)))
    for rank, node in chosen:
        hardware, rows = metrics.read(attempt.metrics(rank))
        rows = metrics.thinned([row for row in rows if row[0] > since], points)
        samples = list(metrics.samples(hardware, rows)) if hardware else []
        found.append({"id": rank, "node": node, "hardware": hardware, "samples": samples})
    return {"job": job, "attempt": attempt.number, "workers": found}
