"""What a job is doing, or did: its events, its workers and their metrics. docs/monitoring.md describes the fields."""

import concurrent.futures
import time
from collections.abc import Callable, Iterator
from typing import TypedDict, TypeVar

from tpi import text
from tpi.clusters import known
from tpi.errors import NotFound, TpiError, Unreachable
from tpi.formats import job_verbs
from tpi.formats.job_monitoring import Event, Sample
from tpi.formats.job_status import Job
from tpi.formats.job_verbs import EventsReply, JobRequest, MetricsReply, MetricsRequest, WorkersReply
from tpi.formats.plain_jobs import is_plain
from tpi.formats.scalars import Scalar, ScalarSummary
from tpi.jobs import ranking
from tpi.jobs.client import ask_about, ask_cluster, ask_for_scalars, list_jobs
from tpi.jobs.progress import Reporter
from tpi.node.jobs.records import CANCELING, FINAL, RUNNING, check_job_id
from tpi.node.jobs.scalars import names

EVERY = 2  # Seconds between looks while following.
_GIVE_UP_AFTER = 60  # Looks that fail in a row.

Reply = TypeVar("Reply", EventsReply, WorkersReply, MetricsReply)


class WorkerSample(Sample):
    """A sample, and whose it is."""

    attempt: int
    worker: int
    node: str


class ScalarValue(TypedDict):
    name: str
    step: float
    value: float | None  # None for NaN and the infinities.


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
    scalars: bool = True,
    partial: bool = False,
    reporter: Reporter | None = None,
) -> MetricsReply:
    """Each worker's samples after the time `since`, merged into at most `points`, and the whole job's `scalars`.

    Millions of values take several requests to read. With `partial` there is one, and `unread` says what is left.
    """
    request = MetricsRequest(id=job, worker=worker, attempt=attempt, since=since, points=points, scalars=scalars)
    reply, before = ask_about(check_job_id(job), job_verbs.METRICS, request), None
    if scalars and "scalars" not in reply:
        return reply | {"scalars": [], "unread": 0, "warnings": [ranking.NOT_UPDATED]}
    while not partial and (unread := reply.get("unread")) and (before is None or unread < before):
        if before is None:
            (reporter or Reporter()).note(f"Reading {text.size(unread)} more of its scalars…")
        reply, before = ask_about(job, job_verbs.METRICS, request), unread
    return reply


def scalars_like(reply: MetricsReply, name: str) -> list[Scalar]:
    """Those with these words in their names. `scalars` means all."""
    wanted = "" if name.lower() == "scalars" else name
    return [scalar for scalar in reply.get("scalars", ()) if names.could_mean(wanted, scalar["name"])]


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
        return metrics(job, worker=worker, attempt=attempt, since=since, scalars=False)

    for reply in until_it_ends(look):
        for each in reply["workers"]:
            key = reply["attempt"], each["id"]
            for sample in each["samples"]:
                if sample["time"] and sample["time"] > latest.get(key, ""):
                    latest[key] = sample["time"]
                    yield {"attempt": reply["attempt"], "worker": each["id"], "node": each["node"], **sample}
        since = min((latest.get((reply["attempt"], each["id"]), "") for each in reply["workers"]), default="") or None


def follow_scalars(job: str, name: str = "scalars", reporter: Reporter | None = None) -> Iterator[ScalarValue]:
    """The values of the scalars like `name`, until the job ends. After a restart, steps come again."""
    latest: dict[str, tuple[float, float | None]] = {}
    warned: set[str] = set()
    for reply in until_it_ends(lambda: metrics(job, worker=0, since=text.timestamp(time.time()), reporter=reporter)):
        for warning in set(reply.get("warnings", ())) - warned:
            warned.add(warning)
            (reporter or Reporter()).warn(warning)
        for scalar in scalars_like(reply, name):
            points: list[tuple[float, float | None]] = list(zip(scalar["steps"], scalar["values"], strict=True))
            if (seen := latest.get(scalar["name"])) and seen != points[-1]:
                points = [point for point in points if point[0] > seen[0]] or points[-1:]
            elif seen:
                continue
            yield from (ScalarValue(name=scalar["name"], step=step, value=value) for step, value in points)
            latest[scalar["name"]] = points[-1]


def latest_scalars(jobs: list[Job], reporter: Reporter) -> dict[str, list[ScalarSummary]]:
    """By job. What cannot be read is only a warning."""
    try:
        return ranking.summaries(jobs, "", ask_for_scalars, reporter).by_job
    except TpiError as error:
        reporter.warn(str(error))
        return {}


def running() -> list[WorkersReply]:
    """The workers of each job that this person has running."""

    def look(job: Job) -> WorkersReply | None:
        if job["cluster"] is None or is_plain(job["id"]):  # Its record is damaged, or it has none.
            return None
        try:
            return ask_cluster(known.by_id(job["cluster"]), job_verbs.WORKERS, JobRequest(id=job["id"]))
        except NotFound:  # Deleted meanwhile.
            return None

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        return list(filter(None, pool.map(look, list_jobs(statuses=[RUNNING, CANCELING]))))
