"""One file of scalars, which is read a piece at a time as it grows."""

import hashlib
import os
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import IO

from tpi.node.jobs.scalars import event_files, json_rows, names
from tpi.node.jobs.scalars.curves import Batch, Curve, Logged, points_each
from tpi.node.jobs.scalars.finding import Kind

MOST_TAGS = 300  # And as many again of those that look like a loss or a score.
_LONGEST_TAG = 200
_PATIENCE = 1 << 18  # A file that has no scalar in this many bytes is something else.
_CHECKED = 1024  # Bytes at each end of what has been read.


def key_of(text: str) -> str:
    """Stands for a tag or a path, which may hold a secret."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def _checksum(file: IO[bytes], end: int) -> int:
    size = min(end, _CHECKED)
    return zlib.crc32(b"".join(os.pread(file.fileno(), size, start) for start in (0, end - size)))


@dataclass
class Source:
    kind: Kind
    file: str | None  # As it is shown.
    run: str
    rank: int
    needs_steps: bool
    order: float = 0  # Among the files of its run.
    start: int = 0  # Where the job's own part begins.
    offset: int = 0
    checksum: int = 0  # Tells that the file was written anew.
    stamp: str = ""  # Its size and time, once it has been read to its end.
    is_foreign: bool = False
    has_more_tags: bool = False
    curves: dict[str, Curve] = field(default_factory=dict)

    def is_continued_by(self, file: IO[bytes]) -> bool:
        """False until some of it has been read, since a job may write what was pushed again."""
        return self.offset > self.start and self.checksum == _checksum(file, self.offset)

    def skip(self, file: IO[bytes], size: int) -> None:
        """Pass over the first bytes, which are not the job's."""
        self.start, self.offset, self.checksum = size, size, _checksum(file, size)

    def read(self, file: IO[bytes], size: int, deadline: float, mask: Callable[[str], str], others: int) -> bool:
        """Take in what is new, and at least a batch. Gives whether there was time for all.

        `others` is the number of curves in the job's other files.
        """
        for logged, offset in self._batches(file, size):
            self._add(logged, mask)
            self.offset, self.checksum = offset, _checksum(file, offset)
            most = points_each(others + len(self.curves))
            for curve in self.curves.values():
                if len(curve.points) > 2 * most:
                    curve.thin(most)
            self.is_foreign = self.kind == "json" and not self.curves and offset - self.start > _PATIENCE
            if self.is_foreign or offset >= size:
                break
            if time.monotonic() >= deadline:
                return False
        return True

    def _batches(self, file: IO[bytes], size: int) -> Iterator[Batch]:
        if self.is_foreign:
            return iter(())
        if self.kind == "events":
            return event_files.read(file, self.offset, size)
        return json_rows.read(file, self.offset, needs_steps=self.needs_steps)

    def _add(self, logged: list[Logged], mask: Callable[[str], str]) -> None:
        known: dict[tuple[str, str], Curve | None] = {}
        is_appended_to = self.kind != "events"  # Each start of a program makes an event file of its own.
        for tag, axis, step, value, epoch in logged:
            if (tag, axis) not in known:
                key = key_of(f"{axis} {tag}")
                if key not in self.curves and self._has_room_for(tag):
                    self.curves[key] = Curve(mask(tag)[:_LONGEST_TAG], axis)
                known[tag, axis] = self.curves.get(key)
            if curve := known[tag, axis]:
                if is_appended_to and step is not None:
                    curve.notice_restart(step, epoch)
                curve.add(step, value)

    def _has_room_for(self, tag: str) -> bool:
        has_room = len(self.curves) < MOST_TAGS or (len(self.curves) < 2 * MOST_TAGS and bool(names.better(tag)))
        self.has_more_tags |= not has_room
        return has_room
