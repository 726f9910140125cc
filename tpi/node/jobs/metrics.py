"""A worker's history of readings: a line that describes it, and then a list of numbers for each sample.

This is a stored format. A sample is the end and the length of the time that it covers, READINGS, and then
gpus.READINGS for each GPU.
"""

import contextlib
import json
import math
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from tpi import __version__
from tpi.errors import TpiError
from tpi.files import json_lines, write_atomic
from tpi.node.hardware import gpus
from tpi.text import timestamp

FORMAT = 1
READINGS = (
    "cpu_cores",
    "memory_bytes",
    "network_in_bytes_per_second",
    "network_out_bytes_per_second",
    "fabric_in_bytes_per_second",
    "fabric_out_bytes_per_second",
)
# At MOST samples, all but the RECENT ones are merged into at most OLDER.
MOST, RECENT, OLDER = 1200, 450, 400
_PEAKS = {"memory_bytes": max, "temperature_celsius": max, "memory_used_bytes": max, "memory_free_bytes": min}

Row = list[Any]


def _line(value: Any) -> str:
    return json.dumps(value, separators=(",", ":")) + "\n"


def rounded(values: Iterable[float | None]) -> Row:
    return [None if value is None else round(value, 3 if value < 1000 else None) for value in values]


def _merge(rows: list[Row]) -> Row:
    """Means by time, but peaks of memory and of temperature, which a mean would hide."""
    if len(rows) == 1:
        return rows[0]
    names, merged = READINGS + gpus.READINGS * (len(rows[0]) // len(gpus.READINGS)), list[float | None]()
    for column, name in zip(range(2, len(rows[0])), names, strict=False):
        if not (known := [(row[column], row[1]) for row in rows if row[column] is not None]):
            merged.append(None)
        elif name in _PEAKS:
            merged.append(_PEAKS[name](value for value, _ in known))
        else:
            merged.append(sum(value * span for value, span in known) / (sum(span for _, span in known) or 1))
    return [rows[-1][0], round(sum(row[1] for row in rows), 3), *rounded(merged)]


def thinned(rows: list[Row], most: int) -> list[Row]:
    """Merged into equal stretches of time. Their length is a power of two, so that none is ever split again."""
    if len(rows) <= most:
        return rows
    width = 2.0 ** math.ceil(math.log2(max(1, abs(rows[-1][0] - rows[0][0])) / max(1, most - 1)))
    while len(groups := [list(group) for _, group in groupby(rows, lambda row: row[0] // width)]) > most:
        if (width := width * 2) > 4 * max(row[0] for row in rows):  # The clock was set back, again and again.
            return [_merge(rows)]
    return list(map(_merge, groups))


class Writer:
    """A full disk costs the job only samples."""

    def __init__(self, file: Path, hardware: dict[str, Any]) -> None:
        self._file, self._head, self._count = file, _line({"format": FORMAT, "hardware": hardware}), 0
        with contextlib.suppress(OSError):
            write_atomic(file, self._head, durable=False)

    def add(self, row: Row) -> None:
        with contextlib.suppress(OSError):
            if self._count >= MOST or not self._file.exists():
                rows = read(self._file)[1]
                rows = thinned(rows[:-RECENT], OLDER) + rows[-RECENT:]
                write_atomic(self._file, self._head + "".join(map(_line, rows)), durable=False)
                self._count = len(rows)
            self._count += 1
            with self._file.open("a") as file:
                file.write(_line(row))


def read(file: Path, *, latest: bool = False) -> tuple[dict[str, Any] | None, list[Row]]:
    """The hardware and the samples. With `latest`, only the last few are read."""
    lines = json_lines(file, last_bytes=4096 if latest else None)
    head = next(lines, None)
    if not isinstance(head, dict):
        return None, []
    if head["format"] > FORMAT:
        raise TpiError(f"{file} was written by a later tpi than {__version__}.")
    length = 2 + len(READINGS) + len(gpus.READINGS) * len(head["hardware"]["gpus"])
    return head["hardware"], [row for row in lines if isinstance(row, list) and len(row) == length]


def samples(hardware: dict[str, Any], rows: Iterable[Row]) -> Iterator[dict[str, Any]]:
    """As clients get them."""
    for row in rows:
        values = iter(row[2:])
        sample = {"time": timestamp(row[0]), "seconds": row[1], **{name: next(values) for name in READINGS}}
        of_gpus = [
            {"index": gpu["index"], **{name: next(values) for name in gpus.READINGS}} for gpu in hardware["gpus"]
        ]
        yield sample | {"gpus": of_gpus}
