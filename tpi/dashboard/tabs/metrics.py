"""Live charts, with the job's events marked, and other jobs beside it."""

from functools import partial
from typing import NamedTuple

from nicegui import ui

from tpi import api, text
from tpi.dashboard import charts, frame, widgets
from tpi.dashboard.board import BOARD
from tpi.dashboard.feeds import Feed
from tpi.dashboard.lines import safe
from tpi.dashboard.tabs.context import Context, worker_of
from tpi.dashboard.widgets import div
from tpi.formats.job_status import Job
from tpi.jobs import monitoring, readings
from tpi.node.jobs.records import FINAL, JOB_ID

POINTS = 300
MOST_COMPARED = 5
MOST_SCALARS = 24


class _Runs(NamedTuple):
    runs: list[charts.Run]  # The page's own job first.
    errors: list[str]  # Of the others.


class Metrics:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._offered: object = None  # What the selects' options were last made from.
        self._finished: dict[tuple[str, int | None], charts.Run] = {}
        self._compared: dict[tuple[str, int | None], Feed[charts.Run]] = {}
        self._charts: dict[str, tuple[ui.label, ui.echart]] = {}
        others = list(filter(JOB_ID.fullmatch, context.query.getlist("compare")))[:MOST_COMPARED]
        attempt = frame.number_in(context.query, "attempt") or 0
        with div("line"):
            self._worker = context.worker_select(self._choose)
            self._attempt = ui.select(
                {0: "The last", attempt: str(attempt or "The last")}, label="Attempt", value=attempt
            )
            self._attempt.classes("filter").on_value_change(self._choose)
            self._others = ui.select(
                {job: job for job in others}, label="Compare with", value=others, multiple=True, with_input=True
            )
            self._others.props(f"use-chips max-values={MOST_COMPARED}").classes("grow").on_value_change(self._choose)
            self._only = ui.input("Scalars", value=context.query.get("only", ""), on_change=self._narrow)
            self._only.props("debounce=300").classes("filter").set_visibility(bool(self._only.value))
        self._feed = Feed(self._fetch, 2)
        widgets.on_change(self._feed, self._draw)
        self._notes, self._grid = div("stack"), div("charts")
        self._hint = widgets.note("Dashed lines are events: point at one to read it. Ctrl and the wheel zoom.")
        self._hint.set_visibility(False)
        widgets.poll_while_shown(self._update_options, 0.5)

    def _update_options(self) -> None:
        """The list of jobs is asked for once, since choices must not move while they are being chosen."""
        if BOARD.is_loading or not self._offered:
            BOARD.poll()
        count = len(self._context.job.value["attempts"]) if self._context.job.value else 0
        self._attempt.set_visibility(count > 1 or bool(self._attempt.value))
        if (now := (BOARD.version, count)) != self._offered:
            self._offered = now
            widgets.add_options(self._attempt, {number: str(number) for number in range(1, count + 1)})
            jobs = [
                job for job in BOARD.jobs() if job["started"] and job["resources"] and job["id"] != self._context.id
            ]
            named = {job["id"]: safe(f"{job['title'] or ''} {job['id']}".strip()) for job in jobs[:500]}
            if (options := {job: job for job in self._others.value} | named) != self._others.options:
                self._others.set_options(options)

    def _choose(self) -> None:
        choices = {
            "worker": worker_of(self._worker),
            "attempt": self._attempt.value or None,
            "compare": self._others.value,
            "only": self._only.value,
        }
        self._context.keep_in_address("metrics", **choices)
        self._feed.refresh()

    def _narrow(self) -> None:
        self._choose()
        if self._feed.value:
            self._draw(self._feed.value)

    def _run(self, job: str, worker: int | None, attempt: int | None) -> charts.Run:
        if not attempt and (known := self._finished.get((job, worker))):
            return known
        reply = api.Job(job).metrics(worker=worker, attempt=attempt, points=POINTS, partial=True)
        run = charts.Run(reply, monitoring.events(job)["events"] if job == self._context.id else [])
        if not attempt and reply["job"]["status"] in FINAL and not reply.get("unread"):
            self._finished[job, worker] = run
        return run

    def _fetch(self) -> _Runs:
        """Each other job has a feed of its own, since it may be on a cluster that does not answer."""
        worker = worker_of(self._worker)
        others = [
            self._compared.setdefault((job, worker), Feed(partial(self._run, job, worker, None), 1))
            for job in list(self._others.value)
        ]
        for feed in others:
            feed.poll()
        runs = [self._run(self._context.id, worker, self._attempt.value or None)]
        runs += [feed.value for feed in others if feed.value]
        return _Runs(runs, [feed.message for feed in others if feed.message])

    def _draw(self, fetched: _Runs) -> None:
        runs, errors = fetched
        wanted = (self._only.value or "").strip()
        names = list({each["name"]: None for run in runs for each in monitoring.scalars_like(run.metrics, wanted)})
        drawn = {f"scalar {name}": charts.scalar_options(name, runs) for name in names[:MOST_SCALARS]}
        drawn |= {key: found for key, kind in readings.KINDS.items() if (found := charts.options(kind, runs))}
        self._only.set_visibility(bool(names or wanted))
        if list(drawn) != list(self._charts):
            with self._grid.clear():
                self._charts = {key: self._chart() for key in drawn}
        for key, (title, options) in drawn.items():
            label, chart = self._charts[key]
            label.text = title
            chart.options.clear()
            chart.options.update(options)
            chart.update()
        self._hint.set_visibility(bool(drawn))
        with self._notes.clear():
            for error in dict.fromkeys([*errors, *(each for run in runs for each in run.metrics.get("warnings", ()))]):
                widgets.banner(error, "warning")
            if unread := sum(run.metrics.get("unread", 0) for run in runs):
                widgets.banner(f"Reading {text.size(unread)} more of the scalars…", "info")
            if len(names) > MOST_SCALARS:
                widgets.banner(f"These are {MOST_SCALARS} of {len(names):,} scalars. Type a name for others.", "info")
            self._explain_missing(runs[0].metrics["job"], list(drawn))

    @staticmethod
    def _chart() -> tuple[ui.label, ui.echart]:
        with div("panel chart"):
            return ui.label().classes("h3"), ui.echart({})

    @staticmethod
    def _explain_missing(job: Job, drawn: list[str]) -> None:
        if not drawn:
            why = "It ended before its first." if job["status"] in FINAL else "They start a second after its commands."
            with div("panel"):
                widgets.empty("show_chart", "No samples", why)
        elif job["resources"] and job["resources"]["gpus"] and not any(kind.key in drawn for kind in readings.OF_A_GPU):
            why = "They are placeholders." if job["placeholder_gpus"] else "Their driver gives none."
            widgets.banner(f"GPUs: {readings.NO_READINGS}. {why}", "info")
