"""What a job's workers are doing, and the history of their metrics."""

import time
from datetime import datetime

from tpi import text
from tpi.errors import BadInput
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_monitoring import Worker, WorkerHistory
from tpi.formats.job_record import AttemptSummary, WorkerState
from tpi.formats.job_status import Job
from tpi.formats.job_verbs import MetricsReply, MetricsRequest
from tpi.node.jobs import metrics
from tpi.node.jobs.records import CANCELING, COMPLETED, FINAL, RUNNING, Attempt, Record

_STALE = 30  # Seconds after which a sample is no longer current, as when its sampler hangs.
_MOST_SAMPLES = 50_000  # In one reply, over all workers.


def _chosen_attempt(job: Job, number: int | None = None) -> AttemptSummary:
    """That attempt, or else the last that had nodes."""
    attempts = job["attempts"]
    if number is None:
        return next((attempt for attempt in reversed(attempts) if attempt["nodes"]), attempts[-1])
    if chosen := [attempt for attempt in attempts if attempt["attempt"] == number]:
        return chosen[0]
    raise BadInput(f"--attempt {number}: job {job['id']} has had {text.count(len(attempts), 'attempt')}.")


def _status(job: Job, attempt: AttemptSummary, rank: int, state: WorkerState) -> str:
    """A worker's status. One that did not fail itself has either completed, or been stopped with the others."""
    blamed = job["failed_worker"] if attempt is job["attempts"][-1] else None
    if attempt["status"] in FINAL and (blamed == rank or attempt["status"] == COMPLETED):
        return attempt["status"]
    if state.get("finished"):
        return COMPLETED
    if attempt["status"] in FINAL:
        return attempt["status"] if blamed is None else "Stopped"
    if attempt["status"] == CANCELING:
        return CANCELING
    return RUNNING if state else "Starting"


def describe(job: Job, record: Record, cluster: Descriptor | None) -> list[Worker]:
    """The workers of a job's latest attempt that had any."""
    shown, found = _chosen_attempt(job), list[Worker]()
    attempt, nodes = Attempt(record, shown["attempt"]), {node.name: node for node in cluster.nodes} if cluster else {}
    for rank, name in enumerate(shown["nodes"]):
        state = attempt.worker_state(rank)
        hardware, rows = metrics.read(attempt.metrics(rank), latest=True)
        status = _status(job, shown, rank, state)
        is_active = status in (RUNNING, CANCELING)
        rows = [
            row for row in rows[-1:] if metrics.end_of(row) > time.time() - max(_STALE, 5 * metrics.seconds_of(row))
        ]
        found.append(
            {
                "id": rank,
                "status": status,
                "attempt": attempt.number,
                "node": name,
                "command": state.get("command") if is_active else None,
                "allocation": job["resources"],
                "hardware": hardware or metrics.as_configured(nodes.get(name), job["placeholder_gpus"]),
                "use": next(metrics.samples(hardware, rows), None) if hardware and is_active else None,
            }
        )
    return found


def history(job: Job, record: Record, request: MetricsRequest) -> MetricsReply:
    """The samples that the request asks for."""
    shown, only = _chosen_attempt(job, request.get("attempt")), request.get("worker")
    if only is not None and only >= (count := max(len(shown["nodes"]), job["nodes"] or 1)):
        raise BadInput(f"--worker {only}: job {job['id']} has {text.count(count, 'worker')}, from 0.")
    attempt, found = Attempt(record, shown["attempt"]), list[WorkerHistory]()
    chosen = [(rank, node) for rank, node in enumerate(shown["nodes"]) if only in (None, rank)]
    since = request.get("since")
    after = datetime.fromisoformat(since).timestamp() + 0.0015 if since else 0  # Clients get whole milliseconds.
    points = min(request.get("points") or metrics.MOST + 1, _MOST_SAMPLES // max(1, len(chosen)))
    for rank, node in chosen:
        hardware, rows = metrics.read(attempt.metrics(rank))
        rows = metrics.thinned([row for row in rows if metrics.end_of(row) > after], points)
        samples = list(metrics.samples(hardware, rows)) if hardware else []
        found.append({"id": rank, "node": node, "hardware": hardware, "samples": samples})
    return {"job": job, "attempt": attempt.number, "workers": found}
