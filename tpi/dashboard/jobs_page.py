"""The table of jobs."""

import time
from typing import Any

from fastapi import Request
from nicegui import ui

from tpi import text
from tpi.dashboard import frame, widgets
from tpi.dashboard.board import BOARD
from tpi.dashboard.lines import safe
from tpi.dashboard.widgets import div
from tpi.jobs import descriptions
from tpi.jobs.client import Job
from tpi.node.jobs.records import CANCELING, FINAL, PENDING, RUNNING

PAGE_SIZE = 50
_COLUMNS = {
    "title": "Title",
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
    return list(map(safe, job["tags"])) if name == "tag" else [job[name]] if job[name] else []


def chosen(jobs: list[Job], search: str, filters: dict[str, list[str]]) -> list[Job]:
    """Those that have every word, and one of each filter's values."""

    def words_of(job: Job) -> str:
        sweep = [job["sweep"]["id"], descriptions.values(job)] if job["sweep"] else []
        own = [job[key] or "" for key in ("id", "title", "user", "cluster", "status")]
        return " ".join([*own, *job["tags"], *job["commands"], *sweep]).casefold()

    for name, wanted in filters.items():
        jobs = [job for job in jobs if not wanted or set(wanted).intersection(_values(job, name))]
    words = search.casefold().split()
    return [job for job in jobs if not words or all(map(words_of(job).__contains__, words))]


def _row(job: Job) -> widgets.Row:
    title = (
        job["title"]
        or "".join(job["commands"][-1:])
        or ("No commands" if job["framework"] else job["reason"] or "Another's job")
    )
    return {
        **{key: job[key] for key in ("id", "user", "cluster")},
        "href": f"/jobs/{job['id']}",
        "title": safe(f"{title[:90]}{'…' * (len(title) > 90)} {descriptions.values(job)}".strip()),
        "status": job["status"] + f" #{job['queue_position']}" * bool(job["queue_position"]),
        "tags": _values(job, "tag"),
        "created": descriptions.local_time(job["created"]),
        "time": descriptions.duration(job),
    }


def page(request: Request) -> None:
    with frame.page(request, "Jobs"):
        _Jobs(request)


class _Jobs:
    def __init__(self, request: Request) -> None:
        query, self._drawn, self._notices = request.query_params, tuple[Any, ...](), tuple[Any, ...]()
        with div("line"):
            widgets.heading("Jobs", 1)
            self._count = widgets.note("")
        with div("line"):
            self._search = ui.input(placeholder="Search", value=query.get("q", ""), on_change=self._filtered)
            with self._search.props("debounce=150 aria-label=Search").classes("grow").add_slot("prepend"):
                ui.icon("search")
            self._filters = {
                name: ui.select(given, label=name.title(), value=given, multiple=True, on_change=self._filtered)
                .props("clearable options-dense")
                .classes("filter")
                for name in _FILTERS
                for given in [query.getlist(name)]
            }
        self._above = div("stack")
        self._table = widgets.table(_COLUMNS, [], title="link", status="status", tags="tags")
        start = int(number) if (number := query.get("page", "")).isdecimal() and len(number) < 9 else 1
        self._pages = ui.pagination(1, max(1, start), direction_links=True, value=max(1, start), on_change=self._paged)
        self._pages.props("max-pages=9 boundary-numbers").classes("centred")
        self._look()
        widgets.while_shown(self._look)

    def _wanted(self) -> dict[str, list[str]]:
        return {name: list(select.value or ()) for name, select in self._filters.items()}

    def _filtered(self) -> None:
        self._pages.value = 1
        self._paged()

    def _paged(self) -> None:
        number = self._pages.value if self._pages.value != 1 else None
        frame.keep_in_address("/", q=self._search.value, **self._wanted(), page=number)
        self._draw()

    def _look(self) -> None:
        BOARD.poke()
        if (now := (BOARD.version, int(time.time()))) != self._drawn:
            self._drawn = now
            self._draw()

    def _draw(self) -> None:
        jobs, wanted = BOARD.jobs(), self._wanted()
        found = chosen(jobs, self._search.value or "", wanted)
        for name, select in self._filters.items():
            present = {*wanted[name], *(value for job in jobs for value in _values(job, name))}
            known = [PENDING, RUNNING, CANCELING, *FINAL] * (name == "status")
            if (options := known + sorted(present - {*known})) != select.options:
                select.set_options(options)
        last = max(1, -(-len(found) // PAGE_SIZE))
        number = min(self._pages.value or 1, last)
        if found and self._pages.max != last:
            self._pages.max = last
        self._pages.set_visibility(last > 1)
        if (rows := list(map(_row, found[(number - 1) * PAGE_SIZE :][:PAGE_SIZE]))) != self._table.rows:
            self._table.rows = rows
        self._table.set_visibility(bool(rows))
        self._count.text = f"{len(found):,} of " * (len(found) < len(jobs)) + text.count(len(jobs), "job") * bool(jobs)
        self._explain(bool(jobs), bool(found))

    def _explain(self, has_jobs: bool, has_rows: bool) -> None:
        troubles, waiting = list(BOARD.troubles()), BOARD.unanswered()
        if (now := (troubles, waiting, has_jobs, has_rows, BOARD.is_loading, bool(BOARD.clusters))) == self._notices:
            return
        self._notices = now
        with self._above.clear():
            for message, is_stopped in troubles:
                widgets.banner(message, "info" if is_stopped else "warning")
            if has_jobs and waiting:
                widgets.banner(f"Waiting for {text.some(waiting)}.", "info")
            if has_jobs and not has_rows:
                with widgets.state("search_off", "No job matches", "Try other words, or fewer filters."):
                    ui.link("Show all jobs", "/")
            elif not has_jobs and BOARD.is_loading:
                widgets.loading(f"Asking {text.some(waiting)}…" if waiting else "Looking for clusters…")
            elif not has_jobs and not BOARD.clusters:
                widgets.empty("dns", "No clusters yet", "Run `tpi cluster create 1xH100`, or `tpi cluster connect`.")
            elif not has_jobs and not troubles:
                with widgets.state("rocket_launch", "No jobs yet", "Create one here, or run `tpi job push`."):
                    ui.link("Create a job", "/new")
