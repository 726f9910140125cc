"""What a job is doing, or did: its events, its workers and their metrics. docs/monitoring.md describes the fields."""

import concurrent.futures
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from tpi.clusters import known
from tpi.errors import NotFound, Unreachable
from tpi.formats import job_verbs
from tpi.formats.job_monitoring import Event, Sample
from tpi.formats.job_status import Job
from tpi.formats.job_verbs import EventsReply, JobRequest, MetricsReply, MetricsRequest, WorkersReply
from tpi.jobs.client import ask_about, ask_cluster, list_jobs
from tpi.node.jobs.records import CANCELING, FINAL, RUNNING, check_job_id

EVERY = 2  # Seconds between looks while following.
_GIVE_UP_AFTER = 60  # Looks that fail in a row.

Reply = TypeVar("Reply", EventsReply, WorkersReply, MetricsReply)


class WorkerSample(Sample):
    """A sample, and whose it is."""

    attempt: int
    worker: int
    node: str


def events(job: str) -> EventsReply:
    return ask_about(check_job_id(job), job_verbs.EVENTS, JobRequest(id=job))


def workers(job: str) -> WorkersReply:
    return ask_about(check_job_id(job), job_verbs.WORKERS, JobRequest(id=job))


def metrics(
    job: str,
    *,
    worker: int | None = None,
    attempt: int | None = None,
    since: str | None = None,
    points: int | None = None,
) -> MetricsReply:
    """Each worker's samples after the time `since`, merged into at most `points`."""
    request = MetricsRequest(id=job, worker=worker, attempt=attempt, since=since, points=points)
    return ask_about(check_job_id(job), job_verbs.METRICS, request)


def until_it_ends(look: Callable[[], Reply], every: float = EVERY) -> Iterator[Reply]:
    """Look again and again, across dropped connections. The last reply is of a job that has ended."""
    reply, failures = look(), 0
    yield reply
    while reply["job"]["status"] not in FINAL:
        time.sleep(every)
        try:
            reply, failures = look(), 0
        except Unreachable:
            failures += 1
            if failures >= _GIVE_UP_AFTER:
                raise
        else:
            yield reply


def follow_events(job: str) -> Iterator[Event]:
    """Each of a job's events once, until it ends."""
    seen = set()
    for reply in until_it_ends(lambda: events(job), 1):
        yield from (event for event in reply["events"] if event["id"] not in seen)
        seen |= {event["id"] for event in reply["events"]}


def follow_samples(job: str, *, worker: int | None = None, attempt: int | None = None) -> Iterator[WorkerSample]:
    """Each of a job's samples once, until it ends."""
    latest: dict[tuple[int, int], str] = {}
    since: str | None = None

    def look() -> MetricsReply:
        return metrics(job, worker=worker, attempt=attempt, since=since)

    for reply in until_it_ends(look):
        for each in reply["workers"]:
            key = reply["attempt"], each["id"]
            for sample in each["samples"]:
                if sample["time"] and sample["time"] > latest.get(key, ""):
                    latest[key] = sample["time"]
                    yield {"attempt": reply["attempt"], "worker": each["id"], "node": each["node"], **sample}
        since = min((latest.get((reply["attempt"], each["id"]), "") for each in reply["workers"]), default="") or None


def running() -> list[WorkersReply]:
    """The workers of each job that this person has running."""

    def look(job: Job) -> WorkersReply | None:
        if job["cluster"] is None:  # Its record is damaged.
            return None
        try:
            return ask_cluster(known.by_id(job["cluster"]), job_verbs.WORKERS, JobRequest(id=job["id"]))
        except NotFound:  # Deleted meanwhile.
            return None

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        return list(filter(None, pool.map(look, list_jobs(statuses=[RUNNING, CANCELING]))))
