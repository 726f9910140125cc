"""Editing a job, saving it as a template, and canceling, rerunning or deleting it."""

from functools import partial
from typing import NamedTuple

from nicegui import ui

from tpi import api
from tpi.dashboard import new_job, widgets
from tpi.dashboard.board import BOARD
from tpi.dashboard.lines import safe
from tpi.dashboard.tabs.context import Context
from tpi.dashboard.widgets import div
from tpi.formats.job_record import DEFAULT_GRACE
from tpi.jobs import client, history
from tpi.jobs.progress import Collector
from tpi.node.jobs.records import FINAL, PENDING


class _Details(NamedTuple):
    title: str
    tags: list[str]
    framework: str | None


def _draw_inputs(inputs: dict[str, str]) -> None:
    if inputs:
        with div("panel padded stack"):
            widgets.heading("Inputs")
            for path, source in inputs.items():
                ui.label(safe(f"{path} = {source}"))


class Settings:
    def __init__(self, context: Context) -> None:
        self._context, self._is_built = context, False
        self._place = div("narrow stack")
        widgets.poll_while_shown(self._follow)

    def _follow(self) -> None:
        if not (job := self._context.job.value):
            return
        if not self._is_built:
            self._is_built = True
            self._saved = _Details(safe(job["title"] or ""), list(map(safe, job["tags"])), job["framework"])
            with self._place:
                self._draw_details()
                _draw_inputs(job.get("inputs", {}))
                self._draw_template()
                self._draw_actions()
        self._framework.set_enabled(job["status"] == PENDING)
        self._cancel.set_visibility(job["status"] not in FINAL)
        self._delete.set_visibility(job["status"] in FINAL)

    def _changed(self, message: str) -> None:
        self._context.job.refresh()
        BOARD.refresh()
        ui.notify(message, type="positive")

    def _draw_details(self) -> None:
        async def save() -> None:
            typed = _Details(title.value.strip(), list(tags.value), self._framework.value)
            changes = {
                key: None if value == "" else value
                for key, value in typed._asdict().items()
                if value != getattr(self._saved, key)
            }
            edit = partial(history.edit, self._context.id, changes)
            if not changes or await widgets.attempt(button, edit, problems) is not None:
                self._saved = typed
                self._changed("Saved.")

        with div("panel padded stack"):
            widgets.heading("Details")
            title, tags = ui.input("Title", value=self._saved.title), widgets.chips("Tags", self._saved.tags)
            self._framework = ui.select(new_job.FRAMEWORKS, label="Framework", value=self._saved.framework)
            widgets.note("The framework can change only while the job is Pending.")
            problems = div("stack")
            button = ui.button("Save", on_click=save).classes("start")

    def _draw_template(self) -> None:
        async def save() -> None:
            chosen = name.value.strip()
            if await widgets.attempt(button, lambda: history.save_as_template(self._context.id, chosen), problems):
                with problems:
                    ui.link(f"Saved. Start a job from '{chosen}'.", f"/new?template={chosen}")

        with div("panel padded stack"):
            widgets.heading("Template")
            widgets.note("Keeps this job's settings, but not its files, for New job and for `tpi job init`.")
            with div("line"):
                name = ui.input("Template's name").classes("grow")
                button = ui.button("Save as template", on_click=save).props("outline")
            problems = div("stack")

    def _draw_actions(self) -> None:
        job = self._context.id

        async def rerun() -> None:
            reporter = Collector()
            queue = partial(api.Job(job, reporter=reporter).rerun, resume=bool(resume.value), fresh=bool(fresh.value))
            if queued := await widgets.attempt(again, queue, problems):
                BOARD.refresh()
                widgets.go_to_job(queued.id, reporter.warnings, problems)

        async def cancel() -> None:
            detail = f"It gets {DEFAULT_GRACE} seconds to stop, and then its outputs are saved."
            if not await widgets.confirmed(f"Cancel {job}?", detail, "Cancel it"):
                return
            if await widgets.attempt(self._cancel, api.Job(job).cancel, problems) is not None:
                self._changed("It has been told to stop.")

        async def delete() -> None:
            detail = (
                "Its log, its metrics and all that it wrote are removed from the cluster and its archive, for good."
            )
            if not await widgets.confirmed(f"Delete {job}?", detail, "Delete it"):
                return
            if await widgets.attempt(self._delete, lambda: client.delete(job), problems):
                BOARD.refresh()
                ui.navigate.to("/")

        with div("panel padded stack"):
            widgets.heading("Actions")
            with div("line"):
                again = ui.button("Rerun", icon="replay", on_click=rerun).props("outline")
                self._cancel = ui.button("Cancel job", icon="stop", on_click=cancel, color="negative").props("outline")
                self._delete = ui.button("Delete job", icon="delete", on_click=delete, color="negative")
                self._delete.props("outline")
            resume = ui.checkbox("Continue in a copy of all that it wrote")
            fresh = ui.checkbox("Install today's versions of its packages")
            widgets.note(
                "A rerun is a new job, with the same files, settings and versions. "
                "Files that hold credentials are taken anew, from the folder that the job was pushed from."
            )
            problems = div("stack")
