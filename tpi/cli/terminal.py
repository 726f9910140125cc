"""Results go to standard output; progress, warnings and questions to standard error."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import typer

from tpi.errors import BadInput, TpiError
from tpi.jobs.progress import Reporter
from tpi.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

SHOW_BAR_AFTER = 0.3


@dataclass
class Switches:
    no_input: bool = False
    debug: bool = False


switches = Switches()


def say(message: str) -> None:
    typer.echo(printable(message), err=True)


def complain(label: str, colour: str, message: str) -> None:
    typer.echo(typer.style(f"{label}: ", fg=colour, bold=True) + printable(message), err=True)


def show(message: str) -> None:
    typer.echo(printable(message))


def show_json(value: Any) -> None:
    typer.echo(json.dumps(value, indent=2))


def write_bytes(data: bytes, *, err: bool = False) -> None:
    stream = sys.stderr if err else sys.stdout
    stream.buffer.write(data)
    stream.buffer.flush()


def _cell(value: object) -> str:
    return "-" if value in (None, "") else printable(str(value)).replace("\n", "\\n")


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells)
    typer.echo("\n".join(lines))


def show_fields(fields: dict[str, object]) -> None:
    """A list takes a line for each item. Empty fields are left out."""
    width = max(map(len, fields))
    for label, value in fields.items():
        for index, item in enumerate(value if isinstance(value, list) else [] if value in (None, "") else [value]):
            typer.echo(f"{'' if index else label:<{width}}  {_cell(item)}")


def titled(thing: dict[str, Any]) -> str:
    return f"{thing['id']} ({thing['name']})" if thing["name"] != thing["id"] else str(thing["id"])


def warn_of(things: list[dict[str, Any]]) -> None:
    for thing in (thing for thing in things if thing["reason"]):
        complain("warning", "yellow", f"{thing['id']}: {thing['reason']}")


def confirm(question: str) -> None:
    if switches.no_input:
        say(f"{question} Yes (--no-input).")
    elif not sys.stdin.isatty():
        raise BadInput(f"{question}\nThere is no terminal to ask on. Pass --no-input to answer yes.")
    elif not typer.confirm(printable(question), err=True):
        raise TpiError("Nothing was changed.")


class TerminalReporter(Reporter):
    """Draws a bar only for a step that takes a while, since loading the drawing library would slow the rest."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._label, self._done, self._started = "", 0, 0.0
        self._total: int | None = None

    def note(self, message: str) -> None:
        say(message)

    def warn(self, message: str) -> None:
        complain("warning", "yellow", message)

    def begin(self, label: str, total: int | None) -> None:
        self.end()
        self._label, self._total, self._done, self._started = label, total, 0, time.monotonic()

    def advance(self, size: int) -> None:
        self._done += size
        if self._bar is None and time.monotonic() - self._started > SHOW_BAR_AFTER and sys.stderr.isatty():
            from rich import progress
            from rich.console import Console

            columns = (
                progress.BarColumn(),
                progress.DownloadColumn(binary_units=True),
                progress.TransferSpeedColumn(),
            )
            self._bar = progress.Progress(
                "{task.description}",
                *columns,
                progress.TimeRemainingColumn(),
                console=Console(stderr=True),
                transient=True,
            )
            self._bar.add_task(self._label, total=self._total)
            self._bar.start()
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._done)

    def end(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None
