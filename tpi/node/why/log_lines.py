"""A log's bytes as plain lines, each with the process that wrote it, as far as a prefix tells."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from tpi import text

LONGEST = 1000  # Characters of a line.

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|[()][0-9A-Z])")
# What a process wrote after another's unfinished line, such as a progress bar.
_GLUED = re.compile(r"(?:(?<=[^\s:])|(?<=last\):))(?=\[rank\d{1,6}\]:|Traceback \(most recent call last\):)")
_PREFIX = re.compile(
    r"(?:\[(?:default|worker|trainer)(?P<tee>\d{1,6})\]:"  # torchrun --tee
    r"|\[\d+,(?P<mpi>\d{1,6})\]<std(?:out|err)>:"  # mpirun --tag-output
    r"| {0,4}(?P<srun>\d{1,6}): "  # srun --label
    r"|\((?P<ray>\w+ pid=\d+)[^)]{0,40}\) )?"
    r"(?:\[rank(?P<torch>\d{1,6})\]:(?P<hook> |$)?)?"
    r"(?: {2,12}\| )?"  # The margin of an exception group.
)
_BAR = re.compile(r"\d%\||\d ?(?:it/s|s/it)\b")


class Line(NamedTuple):
    text: str
    writer: str  # Its prefix.
    rank: int | None
    is_uncaught: bool  # PyTorch gives this prefix only to an exception that ends the process.
    is_bar: bool


def read(data: bytes) -> Iterator[Line]:
    """Each state of a progress bar is a line."""
    plain = _GLUED.sub("\n", _ESCAPES.sub("", data.decode(errors="replace").replace("\0", "")))
    for line in re.split(r"[\r\n]+", plain):
        prefix = _PREFIX.match(line)
        assert prefix  # All of its parts are optional.
        rest = line[prefix.end() :].rstrip()
        if not rest:
            continue
        if len(rest) > LONGEST:
            rest = rest[:LONGEST] + "…"
        rank = prefix["torch"] or prefix["mpi"] or prefix["srun"]
        writer = prefix["tee"] or prefix["ray"] or ""
        is_uncaught = prefix["hook"] is not None
        yield Line(rest, f"{rank or ''}/{writer}", int(rank) if rank else None, is_uncaught, bool(_BAR.search(rest)))


def shown(lines: list[str], most: int) -> list[str]:
    """Fit for any screen, and without their middle if they are too many."""
    if len(lines) > most:
        head = most // 4
        lines = [*lines[:head], f"… {len(lines) - most + 1:,} lines …", *lines[head + 1 - most :]]
    return [text.printable(line.expandtabs()) for line in lines]


def last(data: bytes, most: int) -> list[str]:
    """The last lines, with only the last state of a bar."""
    lines = list(read(data))
    kept = [line.text for line, then in itertools.pairwise(lines) if not (line.is_bar and then.is_bar)]
    return shown([*kept, *(line.text for line in lines[-1:])][-most:], most)
