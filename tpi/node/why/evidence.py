"""What an explanation is made from, whether that was read on the cluster or fetched from an archive."""

from collections.abc import Callable
from dataclasses import dataclass

from tpi.formats.job_monitoring import Event, WorkerHistory
from tpi.formats.job_record import AttemptSummary
from tpi.formats.job_status import Job
from tpi.formats.why import Finding, LogError


@dataclass
class Evidence:
    job: Job
    events: list[Event]
    workers: list[WorkerHistory]  # Of its last attempt that had any.
    error_of: Callable[[AttemptSummary], LogError | None]  # Reads that attempt's logs.
    now: float
    last_output: float | None = None  # When a log of a running job last grew.


def finding(kind: str, text: str, advice: str | None = None) -> Finding:
    return {"kind": kind, "text": text, "advice": advice}


def last_begun(job: Job) -> AttemptSummary | None:
    return next((attempt for attempt in reversed(job["attempts"]) if attempt["started"]), None)


def blamed(job: Job, attempt: AttemptSummary) -> int | None:
    """The worker that was the first to fail. Only the last attempt tells."""
    return job["failed_worker"] if attempt["attempt"] == job["attempts"][-1]["attempt"] else None


def brief(command: str, longest: int = 60) -> str:
    """On one line."""
    line = " ".join(command.split())
    return line if len(line) <= longest else line[: longest - 1] + "…"
