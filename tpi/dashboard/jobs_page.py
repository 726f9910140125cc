"""The table of jobs."""

import math
import time

from fastapi import Request
from nicegui import ui

from tpi import text
from tpi.dashboard import frame, sorting, widgets
from tpi.dashboard.board import BOARD
from tpi.dashboard.lines import safe
from tpi.dashboard.widgets import div
from tpi.formats.job_status import Job
from tpi.jobs import descriptions
from tpi.node.jobs.records import CANCELING, FINAL, PENDING, RUNNING

PAGE_SIZE = 50
_LONGEST_TITLE = 90
_COLUMNS = {
    "title": "Title",
    "score": "Score",
    "status": "Status",
    "id": "Job",
    "tags": "Tags",
    "user": "User",
    "cluster": "Cluster",
    "created": "Created",
    "time": "Time",
}
_FILTERS = ("status", "tag", "user", "cluster")


def _values(job: Job, name: str) -> list[str]:
    """What a job has for one of the filters."""
    if name == "tag":
        return list(map(safe, job["tags"]))
    value = {"status": job["status"], "user": job["user"], "cluster": job["cluster"]}[name]
    return [value] if value else []


def _searched_text(job: Job) -> str:
    own = [job["id"], job["title"] or "", job["user"], job["cluster"] or "", job["status"]]
    sweep = [job["sweep"]["id"], descriptions.values(job)] if job["sweep"] else []
    return " ".join([*own, *job["tags"], *job["commands"], *sweep]).casefold()


def _matching(jobs: list[Job], search: str, filters: dict[str, list[str]]) -> list[Job]:
    """Those that have every word of the search, and one of each filter's values."""
    for name, wanted in filters.items():
        if wanted:
            jobs = [job for job in jobs if set(wanted).intersection(_values(job, name))]
    if words := search.casefold().split():
        texts = [_searched_text(job) for job in jobs]
        jobs = [job for job, searched in zip(jobs, texts, strict=True) if all(word in searched for word in words)]
    return jobs


def _title(job: Job) -> str:
    title = job["title"] or "".join(job["commands"][-1:])
    if not title:
        title = "No commands" if job["framework"] else job["reason"] or "Another's job"
    if len(title) > _LONGEST_TITLE:
        title = title[:_LONGEST_TITLE] + "…"
    return f"{title} {descriptions.values(job)}".strip()


def _count(shown: int, total: int) -> str:
    if not total:
        return ""
    return f"{shown:,} of {text.count(total, 'job')}" if shown < total else text.count(total, "job")


def _row(job: Job) -> widgets.Row:
    return {
        "id": job["id"],
        "user": job["user"],
        "cluster": job["cluster"],
        "href": widgets.job_address(job["id"], job["cluster"]),
        "title": safe(_title(job)),
        "score": sorting.cell(job),
        "status": widgets.status_in_queue(job["status"], job["queue_position"]),
        "tags": _values(job, "tag"),
        "created": descriptions.local_time(job["created"]),
        "time": descriptions.duration(job),
    }


def page(request: Request) -> None:
    with frame.page(request, "Jobs"):
        _Jobs(request)


class _Jobs:
    def __init__(self, request: Request) -> None:
        query = request.query_params
        # What the table and the notices above it were last drawn from.
        self._drawn: object = None
        self._notices: object = None
        with div("line"):
            widgets.heading("Jobs", 1)
            self._count = widgets.note("")
        with div("line"):
            self._search = ui.input(placeholder="Search", value=query.get("q", ""), on_change=self._filtered)
            with self._search.props("debounce=150 aria-label=Search").classes("grow").add_slot("prepend"):
                ui.icon("search")
            self._filters = {name: self._filter(name, query.getlist(name)) for name in _FILTERS}
            self._sorting = sorting.Sorting(query.get("sort", ""), self._filtered)
        self._above, self._sorted_by = div("stack"), div("stack")
        self._table = widgets.table(_COLUMNS, [], title="link", status="status", tags="tags")
        self._table.row_key = "href"
        start = frame.number_in(query, "page") or 1
        self._pages = ui.pagination(1, start, direction_links=True, value=start, on_change=self._paged)
        self._pages.props("max-pages=9 boundary-numbers").classes("centred")
        self._poll()
        widgets.poll_while_shown(self._poll)

    def _filter(self, name: str, given: list[str]) -> ui.select:
        select = ui.select(given, label=name.title(), value=given, multiple=True, on_change=self._filtered)
        return select.props("clearable options-dense").classes("filter")

    def _wanted(self) -> dict[str, list[str]]:
        return {name: list(select.value or ()) for name, select in self._filters.items()}

    def _filtered(self) -> None:
        self._pages.value = 1
        self._paged()

    def _paged(self) -> None:
        number = self._pages.value if self._pages.value != 1 else None
        frame.keep_in_address("/", q=self._search.value, **self._wanted(), sort=self._sorting.field.value, page=number)
        self._draw()

    def _poll(self) -> None:
        BOARD.poll()
        if (now := (BOARD.version, self._sorting.version, int(time.time()))) != self._drawn:
            self._drawn = now
            self._draw()

    def _draw(self) -> None:
        jobs, wanted = BOARD.jobs(), self._wanted()
        found = self._sorting.sort(_matching(jobs, self._search.value or "", wanted))
        self._sorting.explain(self._sorted_by)
        columns = [key for key in _COLUMNS if key != "score" or self._sorting.field.value]
        if columns != self._table.props.get("visible-columns"):
            self._table.props["visible-columns"] = columns
        for name, select in self._filters.items():
            present = {*wanted[name], *(value for job in jobs for value in _values(job, name))}
            known = [PENDING, RUNNING, CANCELING, *FINAL] if name == "status" else []
            if (options := known + sorted(present - {*known})) != select.options:
                select.set_options(options)
        last = max(1, math.ceil(len(found) / PAGE_SIZE))
        number = min(self._pages.value or 1, last)
        if found and self._pages.max != last:
            self._pages.max = last
        self._pages.set_visibility(last > 1)
        if (rows := list(map(_row, found[(number - 1) * PAGE_SIZE :][:PAGE_SIZE]))) != self._table.rows:
            self._table.rows = rows
        self._table.set_visibility(bool(rows))
        self._count.text = _count(len(found), len(jobs))
        self._draw_notices(bool(jobs), bool(found))

    def _draw_notices(self, has_jobs: bool, has_rows: bool) -> None:
        problems, waiting = BOARD.problems(), BOARD.unanswered()
        if (now := (problems, waiting, has_jobs, has_rows, BOARD.is_loading, bool(BOARD.clusters))) == self._notices:
            return
        self._notices = now
        with self._above.clear():
            for problem in problems:
                widgets.banner(problem.message, "info" if problem.is_stopped else "warning")
            if has_jobs and waiting:
                widgets.banner(f"Waiting for {text.some(waiting)}.", "info")
            if has_jobs and not has_rows:
                with widgets.placeholder("search_off", "No job matches", "Try other words, or fewer filters."):
                    ui.link("Show all jobs", "/")
            elif not has_jobs and BOARD.is_loading:
                widgets.loading(f"Asking {text.some(waiting)}…" if waiting else "Looking for clusters…")
            elif not has_jobs and not BOARD.clusters:
                widgets.empty("dns", "No clusters yet", "Run `tpi cluster create 1xH100`, or `tpi cluster connect`.")
            elif not has_jobs and not problems:
                with widgets.placeholder("rocket_launch", "No jobs yet", "Create one here, or run `tpi job push`."):
                    ui.link("Create a job", "/new")
