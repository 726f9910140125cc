"""Sorting jobs by a scalar that they log. docs/monitoring.md has the rules."""

import itertools
from collections import Counter
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

from tpi import text
from tpi.errors import BadInput, TpiError
from tpi.formats.job_status import Job
from tpi.formats.plain_jobs import is_plain
from tpi.formats.scalars import ScalarSummary, Score, SummariesReply, SummariesRequest
from tpi.formats.wire import NotUnderstood
from tpi.jobs.progress import Reporter
from tpi.node.jobs.records import COMPLETED
from tpi.node.jobs.scalars import names

Ask = Callable[[SummariesRequest], SummariesReply]

NOT_UPDATED = "The cluster's tpi is too old to read scalars. An operator updates it with `pulumi up`."
_MOST_NAMED = 40
_MOST_REQUESTS = 100  # In a row that finish no job, as when one logs faster than it can be read.
_MOST_WARNINGS = 5


class Sort(NamedTuple):
    name: str
    better: Literal["low", "high"] | None = None  # By default, what the name tells.
    by: Literal["last", "best"] = "last"

    @classmethod
    def parse(cls, typed: str) -> "Sort":
        """Such as `loss`, `loss:best` or `elo:high:best`."""
        parts, words = typed.split(":"), set[str]()
        while len(parts) > 1 and parts[-1].strip().lower() in ("low", "high", "last", "best"):
            words.add(parts.pop().strip().lower())
        if not (name := ":".join(parts).strip()) or {"low", "high"} <= words or {"last", "best"} <= words:
            raise BadInput(f"Cannot sort by '{typed}': expected a scalar's name, as in loss, loss:best or elo:high.")
        better: Literal["low", "high"] | None = "low" if "low" in words else "high" if "high" in words else None
        return cls(name, better, "best" if "best" in words else "last")


class Summaries(NamedTuple):
    by_job: dict[str, list[ScalarSummary]]
    names: set[str]  # Also of those that were not asked for.


def summaries(jobs: list[Job], like: str, ask: Ask, reporter: Reporter) -> Summaries:
    """The scalars that `like` could mean. A cluster that cannot be asked is a warning, unless none can."""

    def place(job: Job) -> tuple[str, str]:
        return job["cluster"] or "", job["user"]

    found, warnings, errors = Summaries({}, set()), list[str](), list[TpiError]()
    own = (job for job in jobs if job["framework"] and not is_plain(job["id"]))
    visible = sorted((job for job in own if job["started"]), key=place)
    for (cluster, _), group in itertools.groupby(visible, place):
        try:
            warnings += _gather([job["id"] for job in group], like, ask, found, reporter)
        except NotUnderstood:
            errors.append(TpiError(f"'{cluster}': {NOT_UPDATED}"))
        except TpiError as error:
            errors.append(error)
    if errors and not found.by_job:
        raise errors[0]
    for warning in [*map(str, errors), *list(dict.fromkeys(warnings))[:_MOST_WARNINGS]]:
        reporter.warn(warning)
    return found


def _gather(ids: list[str], like: str, ask: Ask, found: Summaries, reporter: Reporter) -> list[str]:
    """Add these jobs to `found`, and give the warnings. Clusters of one name may each have some of them."""
    warnings, in_vain, is_first = [], 0, True
    while ids and in_vain < _MOST_REQUESTS:
        reply = ask(SummariesRequest(id=ids[0], ids=ids, like=like))
        found.by_job.update(reply["summaries"])
        found.names.update(reply["names"])
        warnings += reply["warnings"]
        done = {ids[0], *reply["summaries"]} - set(reply["unread"])
        ids, in_vain = [job for job in ids if job not in done], 0 if done else in_vain + 1
        if reply["unread"] and is_first:
            reporter.note(f"Reading the scalars of {text.count(len(ids), 'more job')}…")
        is_first = False
    return warnings + ([f"Not all the scalars of {text.some(ids)} have been read. Try again."] if ids else [])


def choices(available: Collection[str]) -> str:
    return text.some(sorted(available, key=lambda name: (not names.better(name), name)), _MOST_NAMED)


def _chosen(wanted: str, available: Collection[str]) -> str:
    meant = names.meant_by(wanted, available)
    if len(meant) > 1:
        raise BadInput(f"Cannot sort by '{wanted}': it could be {choices(meant)}. Name one.")
    if not meant:
        hint = " After a name may come :low, :high, :last and :best." if ":" in wanted else ""
        raise BadInput(
            f"Cannot sort by '{wanted}': these jobs have no such scalar.{hint or text.suggest(wanted, available)} "
            f"They have: {choices(available)}."
        )
    return meant[0]


def _comparable(jobs: list[Job], found: Summaries) -> set[str]:
    """The names to choose from, less those that a sweep's job has only because it has not got far.

    Its `train.jsonl` gives it `loss` until there is a `val.jsonl` too, and from then on `train/loss` and `val/loss`.
    """
    if len({job["sweep"]["id"] if job["sweep"] else job["id"] for job in jobs}) > 1:
        return found.names
    early, lasting = set[str](), set[str]()
    for job in jobs:
        own = {each["name"] for each in found.by_job.get(job["id"], ())}
        tags = Counter(name.partition("/")[2] for name in own)
        early |= {tag for tag, count in tags.items() if count > 1} - own
        lasting |= own if job["status"] == COMPLETED else set()
    return found.names - (early - lasting)


def _place(job: Job) -> tuple[int, float]:
    """A run that has diverged is not the best, however good it once was."""
    if not (score := job.get("score")):
        return 2, 0
    value = score["best"] if score["by"] == "best" else score["last"]
    if score["last"] is None or value is None:
        return 1, 0
    return 0, value if score["better"] == "low" else -value


def ranked(jobs: list[Job], sort: Sort, ask: Ask, reporter: Reporter) -> list[Job]:
    """The jobs from the best, each with its `score`. Those that tie, or have none, keep their order."""
    found = summaries(jobs, sort.name, ask, reporter)
    if not found.names:
        if jobs:
            reporter.warn("None of these jobs has logged a scalar, so they are not sorted.")
        return [job | {"score": None} for job in jobs]
    name = _chosen(sort.name, _comparable(jobs, found))
    better = sort.better or names.better(name) or "low"

    def score(job: Job) -> Score | None:
        for each in found.by_job.get(job["id"], ()):
            if each["name"] == name:
                return {**each, "better": better, "by": sort.by, "best": each["min" if better == "low" else "max"]}
        return None

    scored = sorted((job | {"score": score(job)} for job in jobs), key=_place)
    unscored = (job["id"] for job in scored if job["status"] == COMPLETED and not job.get("score"))
    others = {job: names.meant_by(sort.name, [each["name"] for each in found.by_job.get(job, ())]) for job in unscored}
    if instead := set().union(*others.values()):
        last = text.some(job for job in others if others[job])
        reporter.warn(f"Not ranked, for having {choices(instead)} in place of {name}: {last}.")
    return scored


def number(value: float | None) -> str:
    """A scalar's value, as people read it."""
    return "NaN" if value is None else f"{value:.5g}"


def position(scalar: ScalarSummary) -> str:
    """How far a scalar has got."""
    return f"{scalar['step']:,.0f}" if scalar["step"] % 1 == 0 else f"{scalar['step']:.2f}"


def explain(score: Score) -> str:
    order = "lowest" if score["better"] == "low" else "highest"
    return f"Sorted by the {score['by']} value of {score['name']}, the {order} first."
