"""The end of the log, and each new line."""

import threading

from nicegui import ui

from tpi import api
from tpi.dashboard import feeds, transfers, widgets
from tpi.dashboard.lines import Lines
from tpi.dashboard.tabs.context import Context, worker_of
from tpi.dashboard.widgets import div
from tpi.jobs import listen
from tpi.jobs.progress import Reporter

TAIL, TAIL_BYTES = 1000, 1 << 18  # Of each worker.
KEPT = 5000  # Lines, in the browser.


class _View(ui.element, component="log_view.js"):
    pass


class _Unwanted(Exception):
    """Ends a reader whose page has gone, or has chosen another worker."""


class _Reader(Reporter):
    """Follows a job's log in a thread of its own."""

    def __init__(self, job: str, worker: int | None) -> None:
        self.lines, self.state, self.error, self.is_wanted = Lines(KEPT), "Connecting…", "", True
        self.has_shown = False
        threading.Thread(target=self._read, args=(job, worker), daemon=True).start()

    def note(self, message: str) -> None:
        if message.startswith("Attempt "):
            self.lines.write(f"\n{message}\n".encode())
        elif message == listen.DROPPED:
            self.state = message

    def _check(self) -> None:
        self.state = "Live"
        if not self.is_wanted:
            raise _Unwanted

    def _read(self, job: str, worker: int | None) -> None:
        try:
            followed = api.Job(job, reporter=self)
            followed.follow(self.lines.write, tail=TAIL, tail_bytes=TAIL_BYTES, worker=worker, on_reply=self._check)
            self.state = "The job has ended."
        except _Unwanted:
            return
        except Exception as error:
            self.state, self.error = "", feeds.explain(error)


class Logs:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._drawn = ("", "", False)
        with div("line"):
            self._worker = context.worker_select(self._choose)
            self._state = widgets.note("")
            ui.space()
            widgets.note(f"From the last {TAIL:,} lines.")
            self._download = ui.button("Download all", icon="download", color=None).props("flat download")
        self._problems = div("stack")
        self._view = _View()
        self._view.props["most-lines"] = KEPT
        self._start()
        ui.context.client.on_delete(self._stop)
        widgets.poll_while_shown(self._show, 0.05)

    def _start(self) -> None:
        self._reader = _Reader(self._context.id, worker_of(self._worker))
        self._download.props["href"] = transfers.address(self._context.id, "log", worker=worker_of(self._worker))

    def _stop(self) -> None:
        self._reader.is_wanted = False

    def _choose(self) -> None:
        self._stop()
        self._start()
        self._view.run_method("add", [], "", True)
        self._context.keep_in_address("logs", worker=worker_of(self._worker))

    def _show(self) -> None:
        reader = self._reader
        if news := reader.lines.take():
            self._view.run_method("add", *news, not reader.has_shown)
            reader.has_shown = True
        if (now := (reader.state, reader.error, reader.has_shown)) != self._drawn:
            self._drawn = now
            is_blank = not reader.has_shown and reader.state not in ("", "Connecting…", listen.DROPPED)
            self._state.text = reader.state.rstrip(".") + (". Nothing has been printed." if is_blank else "")
            with self._problems.clear():
                if reader.error:
                    widgets.banner(reader.error)
                    ui.button("Try again", on_click=self._choose).props("outline").classes("start")
