"""A shell inside the running job."""

from nicegui import ui

from tpi.dashboard import widgets
from tpi.dashboard.tabs.context import Context, worker_of
from tpi.dashboard.terminal import Terminal
from tpi.dashboard.widgets import div
from tpi.jobs import job_exec
from tpi.node.jobs.records import CANCELING, FINAL, RUNNING

_OPTIONS = {"fontSize": 13, "cursorBlink": True, "scrollback": 5000, "theme": {"background": "#14161c"}}


class Console:
    """The tab. Its shell opens on a click, so that no link can start a shell."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._shown: object = None  # What the controls were last drawn from.
        self._terminal: Terminal | None = None
        self._screen: ui.xterm | None = None
        with div("line") as self._controls:
            self._worker = context.worker_select(lambda: None, with_all=False)
            self._button = ui.button("Open a shell", icon="terminal", on_click=self._open)
            self._about = widgets.note("")
        self._problems, self._place, self._instead = div("stack"), div("stack"), div("stack")
        self._controls.set_visibility(False)
        ui.context.client.on_delete(self._close)
        widgets.poll_while_shown(self._update, 0.03)

    async def _open(self) -> None:
        job, worker = self._context.id, worker_of(self._worker) or 0
        line = await widgets.attempt(
            self._button, lambda: job_exec.command_line(job, worker=worker, terminal=True), self._problems
        )
        if not line or self._place.is_deleted:
            return
        self._close()
        self._terminal = terminal = Terminal(line, 24, 80)
        with self._place.clear(), div("console"):
            self._screen = screen = ui.xterm(_OPTIONS, on_data=lambda event: terminal.type(event.data))
            screen.on_resize(lambda event: terminal.resize(event.rows, event.cols))
            ui.element("q-resize-observer").on("resize", screen.fit)
        screen.run_terminal_method("focus")

    def _close(self) -> None:
        if self._terminal:
            self._terminal.close()

    def _update(self) -> None:
        if self._terminal and self._screen and self._terminal.is_open and (output := self._terminal.read()):
            self._screen.write(output)
        status, is_open = self._context.status, self._terminal and self._terminal.is_open
        if (status, is_open) == self._shown:
            return
        self._shown, runs = (status, is_open), status in (RUNNING, CANCELING)
        self._controls.set_visibility(runs)
        self._button.text = "Restart the shell" if is_open else "Open a shell"
        has_ended = self._terminal and not is_open
        self._about.text = "The shell has ended." if has_ended else "It has the job's folder, variables and GPUs."
        with self._instead.clear():
            if status and not runs:
                why = "Its files are under Scripts and Outputs." if status in FINAL else "Come back once it runs."
                with div("panel"):
                    widgets.empty("terminal", f"The job is {status}", f"A shell needs a running job. {why}")
