"""Uploading into a draft."""

from collections.abc import Callable

from nicegui import ui
from nicegui.events import GenericEventArguments

from tpi.dashboard import drafts, widgets
from tpi.errors import TpiError

_LEFT_OUT = (".git", ".venv", "venv", "__pycache__")
ABOUT = f"Uploads have {drafts.LIMIT}. Folders named {', '.join(_LEFT_OUT)} are left out."


class Picker(ui.element, component="picker.js"):
    """The buttons that upload files and folders. It has a draft of its own, which goes with the page."""

    def __init__(self, on_upload: Callable[[], object], problems: Callable[[], ui.element]) -> None:
        super().__init__()
        self.draft, self._is_busy = drafts.Draft(), False
        self.client.on_delete(self.draft.discard)
        limits = {"most-bytes": drafts.MOST_BYTES, "most-files": drafts.MOST_FILES, "too-much": drafts.TOO_MUCH}
        self._props.update({"url": f"/upload/{self.draft.name}", "left-out": list(_LEFT_OUT), **limits})

        def begun() -> None:
            self._is_busy = True

        def ended(event: GenericEventArguments) -> None:
            self._is_busy = False
            with problems().clear():
                if error := event.args["error"]:
                    widgets.banner(f"The upload stopped. {error}")
            on_upload()

        self.on("begun", begun)
        self.on("ended", ended)

    def warn_on_leaving(self, has_changes: bool) -> None:
        """Have the browser ask before it leaves the page."""
        self.run_method("guard", has_changes)

    def require_idle(self) -> None:
        if self._is_busy:
            raise TpiError("Files are still being uploaded. Try again once they have been.")
