"""Results go to standard output; progress, warnings and questions to standard error."""

import json
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import typer

from tpi.errors import BadInput, TpiError
from tpi.jobs.progress import Reporter
from tpi.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

    from tpi.clusters.stack_info import StackInfo

SHOW_BAR_AFTER = 0.3  # Seconds.


@dataclass
class Switches:
    """The flags that every command takes."""

    no_input: bool = False
    debug: bool = False


switches = Switches()


def say(message: str) -> None:
    """Print progress or advice, on standard error."""
    typer.echo(printable(message), err=True)


def warn(message: str) -> None:
    typer.echo(typer.style("warning: ", fg="yellow", bold=True) + printable(message), err=True)


def error(message: str) -> None:
    typer.echo(typer.style("error: ", fg="red", bold=True) + printable(message), err=True)


def show(message: str) -> None:
    """Print a result, on standard output."""
    typer.echo(printable(message))


def show_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))


def show_json_line(value: object) -> None:
    """For one of a stream of results."""
    typer.echo(json.dumps(value))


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


def show_fields(fields: Mapping[str, object]) -> None:
    """Print labels with their values. A list takes a line for each item, and an empty field is left out."""
    width = max(map(len, fields))
    for label, value in fields.items():
        if value in (None, ""):
            continue
        for index, item in enumerate(value if isinstance(value, list) else [value]):
            typer.echo(f"{'' if index else label:<{width}}  {_cell(item)}")


def id_and_name(stack_id: str, name: str) -> str:
    return stack_id if name == stack_id else f"{stack_id} ({name})"


def warn_of(stacks: "Iterable[StackInfo]") -> None:
    """Below a list, give the reason for each status that has one."""
    for stack in stacks:
        if stack["reason"]:
            warn(f"{stack['id']}: {stack['reason']}")


def can_ask() -> bool:
    """Whether someone is there to see a question, and to answer it."""
    return not switches.no_input and sys.stdin.isatty() and sys.stderr.isatty()


def confirm(question: str) -> None:
    """Ask, and raise unless the answer is yes."""
    if switches.no_input:
        say(f"{question} Yes (--no-input).")
    elif not sys.stdin.isatty():
        raise BadInput(f"{question}\nThere is no terminal to ask on. Pass --no-input to answer yes.")
    elif not typer.confirm(printable(question), err=True):
        raise TpiError("Nothing was changed.")


class TerminalReporter(Reporter):
    """Shows a job command's progress. Only a slow step gets a bar, since the drawing library is slow to load."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._label, self._done, self._started = "", 0, 0.0
        self._total: int | None = None
        self._has_terminal = sys.stderr.isatty()

    def note(self, message: str) -> None:
        say(message)

    def warn(self, message: str) -> None:
        warn(message)

    def begin(self, label: str, total: int | None) -> None:
        self.end()
        self._label, self._total, self._done, self._started = label, total, 0, time.monotonic()

    def advance(self, size: int) -> None:
        self._done += size
        if self._has_terminal and self._bar is None and time.monotonic() - self._started > SHOW_BAR_AFTER:
            self._bar = _start_bar(self._label, self._total)
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self._done)

    def end(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


def _start_bar(label: str, total: int | None) -> "Progress":
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        "{task.description}",
        progress.BarColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
    )
    bar.add_task(label, total=total)
    bar.start()
    return bar
