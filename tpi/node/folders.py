"""A job's working folders, one for each worker, and letting workers have each other's files when that is safe.

A file is a worker's own if that worker wrote it: it is neither as it was pushed, nor as it was borrowed.
Nothing here replaces or removes a worker's own file.
"""

import contextlib
import functools
import json
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tpi.files import hash_file
from tpi.node import uploads
from tpi.node.records import Record

# A copy keeps one worker from writing into another's file. Larger ones are checkpoints, which would fill the disk.
COPY_UP_TO = 16 << 20


def _lines(journal: Path) -> list[Any]:
    lines = journal.read_bytes().split(b"\n")[:-1] if journal.exists() else []  # The last may be cut short.
    return list(map(json.loads, lines))


def _stamp(found: os.stat_result) -> list[int]:
    return [found.st_ino, found.st_size, found.st_mtime_ns]


class Work:
    def __init__(self, record: Record, rank: int, pushed: dict[str, list[Any]] | None = None) -> None:
        self.record, self.rank, self.folder = record, rank, record.work_of(rank)
        self._pushed = pushed
        self._journal = record.folder / f"borrowed-{rank}.jsonl"  # A line for each file, before that is in place.
        self._checked_out = record.folder / f"checked-out-{rank}"  # Its time spares hashing what is untouched.

    @classmethod
    def all(cls, record: Record) -> list["Work"]:
        """The first worker's, and then the others'."""
        first = cls(record, 0)
        return [first, *(cls(record, rank, first.pushed) for rank in record.work_folders() if rank)]

    @functools.cached_property
    def pushed(self) -> dict[str, list[Any]]:
        return self._pushed or {entry[0]: entry[1:] for entry in uploads.read_manifest(self.record.manifest)}

    @functools.cached_property
    def _borrowed(self) -> dict[str, list[int]]:
        return dict(_lines(self._journal))

    @functools.cached_property
    def _untouched_before(self) -> int:
        return self._checked_out.stat().st_ctime_ns if self._checked_out.exists() else 0

    def check_out(self) -> None:
        uploads.Cache(self.record.user).check_out(self.record.manifest, self.folder)
        self._checked_out.touch()

    def is_borrowed(self, path: str) -> bool:
        return path in self._borrowed and self._borrowed[path] == _stamp((self.folder / path).lstat())

    def is_as_pushed(self, path: str) -> bool:
        (kind, *detail), file = self.pushed.get(path, [None]), self.folder / path
        if stat.S_ISLNK((found := file.lstat()).st_mode):
            return bool(kind == uploads.LINK and os.readlink(file) == detail[0])
        if kind not in (uploads.FILE, uploads.PROGRAM) or not stat.S_ISREG(found.st_mode) or found.st_size != detail[0]:
            return False
        return found.st_ctime_ns < self._untouched_before or hash_file(file)[1] == detail[1]

    def owns(self, path: str) -> bool:
        try:
            return not self.is_borrowed(path) and not self.is_as_pushed(path)
        except FileNotFoundError:
            return False
        except OSError:  # Something of its own is in the way.
            return True

    def files(self, prefix: str = "") -> Iterator[str]:
        """Symlinks too."""
        with contextlib.suppress(FileNotFoundError, PermissionError):
            for entry in list(os.scandir(self.folder / prefix)):
                if entry.is_dir(follow_symlinks=False):
                    yield from self.files(f"{prefix}{entry.name}/")
                elif entry.is_symlink() or entry.is_file():
                    yield prefix + entry.name

    def _make_room(self, path: str) -> bool:
        """Never through a symlink, which could lead to storage that all workers share."""
        if self.owns(path) or any((self.folder / parent).is_symlink() for parent in Path(path).parents[:-1]):
            return False
        with contextlib.suppress(PermissionError):
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        return os.access((self.folder / path).parent, os.W_OK)

    def give_back(self, links_only: bool = False) -> None:
        for path in self._borrowed:
            with contextlib.suppress(OSError):
                is_link = (self.folder / path).is_symlink()
                if self.is_borrowed(path) and (is_link or not (links_only or path in self.pushed)):
                    (self.folder / path).unlink()

    def borrow(self, lenders: list["Work"]) -> None:
        """Take what they have written or borrowed, in place of what this took at an earlier attempt."""
        self.give_back()
        taken, draft = set(), self.record.folder / f"borrowing-{self.rank}"
        with self._journal.open("ab", buffering=0) as journal:
            for lender, path in ((work, file) for work in lenders for file in work.files()):
                source = lender.folder / path
                is_lent = lender.owns(path) or (not lender.rank and lender.is_borrowed(path))
                if path in taken or not is_lent or not self._make_room(path):
                    continue
                draft.unlink(missing_ok=True)
                if source.is_symlink() or (source.stat().st_size <= COPY_UP_TO and os.access(source, os.R_OK)):
                    shutil.copy2(source, draft, follow_symlinks=False)
                else:
                    draft.symlink_to(source)
                self._borrowed[path] = _stamp(draft.lstat())
                journal.write(json.dumps([path, self._borrowed[path]]).encode() + b"\n")
                draft.replace(self.folder / path)
                taken.add(path)

    def take(self, other: "Work", path: str) -> None:
        if os.access((other.folder / path).parent, os.W_OK) and self._make_room(path):
            with (self.record.folder / "moved.jsonl").open("ab") as journal:
                journal.write(json.dumps([path, other.rank]).encode() + b"\n")
            (other.folder / path).replace(self.folder / path)


def move_to_first(record: Record) -> None:
    """For the commands that run on the first node alone."""
    first, *others = Work.all(record)
    for other in others:
        for path in filter(other.owns, other.files()):
            first.take(other, path)


def move_back(record: Record) -> None:
    """Before another attempt, whose files the first worker's folder would otherwise have older versions of."""
    for path, rank in _lines(journal := record.folder / "moved.jsonl"):
        if not os.path.lexists(home := record.work_of(rank) / path):
            with contextlib.suppress(FileNotFoundError):
                (record.work / path).rename(home)
    journal.unlink(missing_ok=True)
