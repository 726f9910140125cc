"""How the job client tells its caller what is going on."""

import sys

from tpi.text import printable


class Reporter:
    """Receives notes, warnings and progress, and ignores them. The CLI's subclass draws on the terminal."""

    def note(self, message: str) -> None:
        pass

    def warn(self, message: str) -> None:
        pass

    def begin(self, label: str, total: int | None) -> None:
        """A step of `total` bytes starts, which ends the one before it."""

    def advance(self, size: int) -> None:
        pass

    def end(self) -> None:
        pass


class Collector(Reporter):
    """Keeps the warnings, for a caller that shows them afterwards."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warn(self, message: str) -> None:
        self.warnings.append(message)


class Printer(Reporter):
    """Prints notes and warnings on standard error, which may be a notebook's."""

    def note(self, message: str) -> None:
        print(printable(message), file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}")
