"""The job's files: browsing them, and changing them for a new job."""

from pathlib import PurePosixPath

from nicegui import ui
from nicegui.elements.codemirror.constants import SUPPORTED_LANGUAGES

from tpi import text
from tpi.dashboard import feeds, picker, review, transfers, widgets
from tpi.dashboard.feeds import Feed
from tpi.dashboard.lines import safe
from tpi.dashboard.revision import Revision
from tpi.dashboard.tabs.context import Context
from tpi.dashboard.widgets import div
from tpi.errors import TpiError
from tpi.jobs import stream

_LISTED = 300
_LANGUAGES: dict[str, SUPPORTED_LANGUAGES] = {
    ".py": "Python",
    ".sh": "Shell",
    ".toml": "TOML",
    ".yaml": "YAML",
    ".yml": "YAML",
    ".json": "JSON",
    ".md": "Markdown",
    ".c": "C",
    ".cpp": "C++",
    ".cu": "C++",
    ".h": "C++",
}


class Scripts:
    def __init__(self, context: Context) -> None:
        self._context, self._path = context, context.query.get("file")
        self._feed = Feed(lambda: stream.Files(context.id, "source"))
        with div("stack") as self._editing:
            with div("line"):
                self._picker = picker.Picker(self._uploaded, lambda: self._problems)
                ui.button("Refresh", icon="refresh", on_click=self._feed.refresh, color=None).props("flat")
                ui.space()
                self._count = widgets.note("")
                self._run = ui.button("Review as a new job", icon="arrow_forward", on_click=self._review)
            widgets.note(f"A job's files never change: your changes make a new job. {picker.ABOUT}")
            self._problems = div("stack")
            widgets.on_change(self._feed, self._on_listing)
            with div("panel files").set_visibility(False) as self._panel:
                with div("stack side"):
                    self._filter = ui.input(placeholder="Find a file", on_change=self._draw_list).props("debounce=150")
                    self._files = div("list")
                self._file = div("stack")
        self._reviewing = div("narrow stack")
        self._revision = Revision(context.id, self._picker.draft)
        self._draw_list()

    def _on_listing(self, files: stream.Files) -> None:
        self._revision.begin_with(files)
        self._panel.set_visibility(True)
        self._uploaded()

    def _uploaded(self) -> None:
        paths = self._revision.paths()
        first = min(paths, key=lambda path: (not path.endswith(".py"), "/" in path), default=None)
        self._open(self._path if self._path in paths else first)

    def _draw_list(self) -> None:
        changes = self._revision.changes()
        self._count.text = text.count(len(changes), "change") if changes else ""
        self._run.set_enabled(bool(changes))
        self._picker.warn_on_leaving(bool(changes))
        paths = [path for path in self._revision.paths() if self._filter.value.casefold() in path.casefold()]
        if len(paths) > _LISTED:  # Those that have changed are never the ones that are left out.
            paths.sort(key=lambda path: path not in changes)
        with self._files.clear():
            for path in paths[:_LISTED]:
                here = "here" if path == self._path else ""
                with ui.element("button").classes(f"file {changes.get(path, '')} {here}") as item:
                    ui.label(safe(path))
                    widgets.note(changes.get(path, ""))
                item.on("click", lambda path=path: self._choose(path))
            if len(paths) > _LISTED:
                widgets.note(f"And {len(paths) - _LISTED:,} more. Type part of a name.")

    def _choose(self, path: str) -> None:
        self._open(path)
        self._context.keep_in_address("scripts", file=safe(path))

    def _open(self, path: str | None) -> None:
        self._path = path
        self._draw_list()
        with self._file.clear():
            if path is None:
                widgets.empty("description", "No files", "This job was created without any.")
                return
            with div("line"):
                ui.label(safe(path)).classes("h3 grow")
                if self._revision.can_download(path):
                    download = ui.button("Download", icon="download", color=None).props("flat dense download")
                    download.props["href"] = transfers.address(self._context.id, "source", path)
                if path in self._revision.original:
                    ui.button("Undo changes", icon="undo", on_click=self._restore, color=None).props("flat dense")
                ui.button("Delete", icon="delete", on_click=self._remove, color=None).props("flat dense")
            if self._revision.changes().get(path) == "deleted":
                widgets.empty("delete", "Deleted", "The new job will not have it.")
            else:
                widgets.live(
                    Feed(lambda: self._revision.read(path)),
                    lambda read: self._edit(path, read),
                    "It cannot be edited here",
                )

    def _edit(self, path: str, content: str) -> None:
        end = "\r\n" if "\r\n" in content else "\n"  # The editor has only one kind of line end.
        was_changed = path in self._revision.draft.sizes

        def save(typed: str) -> None:
            before, written = self._revision.changes(), typed.replace("\n", end)
            try:
                if written == content and not was_changed:
                    self._revision.restore(path)
                else:
                    self._revision.draft.write(path, written.encode(errors="replace"))
            except (TpiError, OSError) as error:
                self._show_error(error)
            if self._revision.changes() != before:
                self._draw_list()

        language = _LANGUAGES.get(PurePosixPath(path).suffix)
        ui.codemirror(
            content.replace(end, "\n"), language=language, theme="oneDark", on_change=lambda event: save(event.value)
        )

    def _show_error(self, error: Exception) -> None:
        with self._problems.clear():
            widgets.banner(feeds.explain(error))

    def _restore(self) -> None:
        self._revision.restore(self._path or "")
        self._uploaded()

    def _remove(self) -> None:
        try:
            self._revision.remove(self._path or "")
        except TpiError as error:
            self._show_error(error)
        self._uploaded()

    async def _review(self) -> None:
        def plan() -> review.Plan:
            self._picker.require_idle()
            return self._revision.plan()

        if planned := await widgets.attempt(self._run, plan, self._problems):
            review.show_in_place_of(self._editing, self._reviewing, planned, self._picker)
