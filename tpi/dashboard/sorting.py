"""Sorting the table of jobs by a scalar."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from nicegui import ui

from tpi.dashboard import widgets
from tpi.dashboard.feeds import Feed
from tpi.formats.job_status import Job
from tpi.formats.scalars import Score
from tpi.jobs import client, ranking
from tpi.jobs.progress import Collector

_EVERY = 5  # Seconds.


class _Ranking(NamedTuple):
    scores: dict[str, Score | None]  # By job, from the best.
    warnings: list[str]


def cell(job: Job) -> str:
    score = job.get("score")
    return ranking.number(score["best"] if score["by"] == "best" else score["last"]) if score else ""


class Sorting:
    """A field for a scalar's name, and the order that it gives."""

    def __init__(self, typed: str, on_change: Callable[[], None]) -> None:
        self.field = ui.input("Sort by", placeholder="loss", value=typed, on_change=on_change)
        self.field.props("debounce=600").classes("filter")
        self._jobs: list[Job] = []
        self._asked: object = None
        self._feed: Feed[_Ranking] | None = None
        self._explained: object = None

    @property
    def version(self) -> int:
        return self._feed.version if self._feed else 0

    def _rank(self, typed: str) -> _Ranking:
        reporter = Collector()
        jobs = ranking.ranked(self._jobs, ranking.Sort.parse(typed), client.ask_for_scalars, reporter)
        return _Ranking({job["id"]: job.get("score") for job in jobs}, reporter.warnings)

    def sort(self, jobs: list[Job]) -> list[Job]:
        """The jobs as they were last ranked. They are ranked again in the background."""
        if self._feed and [job["id"] for job in jobs] != [job["id"] for job in self._jobs]:
            self._feed.refresh()
        typed, self._jobs = (self.field.value or "").strip(), jobs
        if typed != self._asked:
            self._asked, self._feed = typed, Feed(partial(self._rank, typed), _EVERY) if typed else None
        if not self._feed or not jobs:
            return jobs
        self._feed.poll()
        scores = self._feed.value.scores if self._feed.value else {}
        places = {job: place for place, job in enumerate(scores)}
        ordered = sorted(jobs, key=lambda job: places.get(job["id"], len(places)))
        return [job | {"score": scores.get(job["id"])} for job in ordered]

    def explain(self, place: ui.element) -> None:
        """Say what the jobs are sorted by, or why they are not."""
        found, error = (self._feed.value, self._feed.message) if self._feed else (None, None)
        score = next(filter(None, found.scores.values()), None) if found else None
        rule, warnings = score and ranking.explain(score), [error] if error else found.warnings if found else []
        if (now := (rule, warnings)) != self._explained:
            self._explained = now
            place.set_visibility(bool(rule or warnings))
            with place.clear():
                for warning in warnings:
                    widgets.banner(warning, "warning")
                if rule:
                    widgets.banner(rule, "info")
