"""What a job is doing, or did: its events, its workers and their metrics. docs/monitoring.md describes the fields."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from tpi.clusters import known
from tpi.errors import NotFound, Unreachable
from tpi.jobs.client import ask, ask_about, list_jobs
from tpi.node.jobs.records import CANCELING, FINAL, RUNNING, check_job_id

EVERY = 2  # Seconds between looks while following.
_GIVE_UP_AFTER = 60  # Looks that fail in a row.

Reply = dict[str, Any]


def events(job: str) -> Reply:
    """`job`, and its `events`, oldest first."""
    return ask_about(check_job_id(job), "events")


def workers(job: str) -> Reply:
    """`job`, and the `workers` of its latest attempt that had any."""
    return ask_about(check_job_id(job), "workers")


def metrics(
    job: str,
    *,
    worker: int | None = None,
    attempt: int | None = None,
    since: str | None = None,
    points: int | None = None,
) -> Reply:
    """`job`, `attempt` and `workers`, each with its `samples` after the time `since`, merged into at most `points`."""
    return ask_about(check_job_id(job), "metrics", worker=worker, attempt=attempt, since=since, points=points)


def until_it_ends(look: Callable[[], Reply], every: float = EVERY) -> Iterator[Reply]:
    """Look again and again, across dropped connections. The last reply is of a job that has ended."""
    reply, failures = look(), 0
    yield reply
    while reply["job"]["status"] not in FINAL:
        time.sleep(every)
        try:
            reply, failures = look(), 0
        except Unreachable:
            if (failures := failures + 1) >= _GIVE_UP_AFTER:
                raise
        else:
            yield reply


def follow_events(job: str) -> Iterator[dict[str, Any]]:
    """Each event once."""
    seen = set()
    for reply in until_it_ends(lambda: events(job), 1):
        yield from (event for event in reply["events"] if event["id"] not in seen)
        seen |= {event["id"] for event in reply["events"]}


def follow_samples(job: str, *, worker: int | None = None, attempt: int | None = None) -> Iterator[dict[str, Any]]:
    """Each sample once, with its `attempt`, `worker` and `node`."""
    latest: dict[tuple[int, int], str] = {}
    since: str | None = None

    def look() -> Reply:
        return metrics(job, worker=worker, attempt=attempt, since=since)

    for reply in until_it_ends(look):
        for each in reply["workers"]:
            key, whose = (reply["attempt"], each["id"]), {"worker": each["id"], "node": each["node"]}
            for sample in each["samples"]:
                if sample["time"] > latest.get(key, ""):
                    latest[key] = sample["time"]
                    yield {"attempt": reply["attempt"], **whose, **sample}
        since = min((latest.get((reply["attempt"], each["id"]), "") for each in reply["workers"]), default="") or None


def running() -> list[Reply]:
    """`workers` of each job that this person has running."""
    from concurrent.futures import ThreadPoolExecutor

    def look(job: dict[str, Any]) -> Reply | None:
        with contextlib.suppress(NotFound):  # Deleted meanwhile.
            return ask(known.by_id(job["cluster"]), "workers", id=job["id"])
        return None

    with ThreadPoolExecutor(6) as pool:
        return list(filter(None, pool.map(look, list_jobs(statuses=[RUNNING, CANCELING]))))
