"""`manifest.jsonl`, which lists a job's snapshot: a line of JSON for each entry, parents first.

A line is `[path, "d"]`, `[path, "l", target]`, or `[path, "f" or "x", size, sha256]`, where "x" is executable.
Each ends with its modification time in nanoseconds, unless an earlier release pushed it.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tpi.files import is_inside
from tpi.formats.parsing import Damaged

FOLDER, LINK, FILE, PROGRAM = "d", "l", "f", "x"

_DIGEST = re.compile(r"[0-9a-f]{64}")
_AT_ONCE = 1 << 16  # Bytes.


class Entry(NamedTuple):
    path: str
    kind: str
    size: int = 0  # Of a file.
    digest: str = ""  # Of a file.
    mtime_ns: int | None = None
    target: str = ""  # Of a link.

    @property
    def is_file(self) -> bool:
        return self.kind in (FILE, PROGRAM)

    def to_line(self) -> str:
        values: list[str | int] = [self.path, self.kind]
        if self.is_file:
            values += [self.size, self.digest]
        elif self.kind == LINK:
            values.append(self.target)
        if self.mtime_ns is not None:
            values.append(self.mtime_ns)
        return json.dumps(values) + "\n"


def read(path: Path) -> Iterator[Entry]:
    """Raises Damaged at a line that is no entry, or that names something outside the project."""
    with path.open("rb") as file:
        while lines := file.readlines(_AT_ONCE):
            try:
                rows = json.loads(b"[%b]" % b",".join(lines))  # Several times quicker than line by line.
            except (ValueError, RecursionError):
                raise _damaged(path) from None
            if len(rows) != len(lines):
                raise _damaged(path)
            yield from [_entry(row, path) for row in rows]


def _entry(row: object, source: Path) -> Entry:
    """By hand, since `parsing` would be slow for a million rows."""
    if not isinstance(row, list) or len(row) < 2 or not isinstance(row[0], str):
        raise _damaged(source)
    length = len(row)
    if row[1] in (FILE, PROGRAM) and length >= 4:
        entry = Entry(row[0], row[1], row[2], row[3], row[-1] if length > 4 else None)
        is_valid = type(row[2]) is int and row[2] >= 0 and type(row[3]) is str and bool(_DIGEST.fullmatch(row[3]))
    elif row[1] == LINK and length >= 3:
        entry = Entry(row[0], LINK, mtime_ns=row[-1] if length > 3 else None, target=row[2])
        is_valid = type(row[2]) is str
    else:
        entry = Entry(row[0], FOLDER, mtime_ns=row[-1] if length > 2 else None)
        is_valid = row[1] == FOLDER
    if not is_valid or not is_inside(row[0]) or not (entry.mtime_ns is None or type(entry.mtime_ns) is int):
        raise Damaged(f"The upload lists an invalid entry: {row[0]!r}.")
    return entry


def _damaged(path: Path) -> Damaged:
    return Damaged(f"The list of the job's files is damaged: {path}. Push it again.")
