"""A job's working folders: `work/`, and `work-RANK/` for each further worker if they are independent.

A file is a worker's own if that worker wrote it. Nothing here replaces or removes a worker's own file.
A borrowed file belongs to no worker: an input, or in records of earlier releases a file of another worker.
"""

import contextlib
import filecmp
import functools
import itertools
import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from tpi.files import (
    hash_file,
    lstat,
    make_parents,
    parents,
    permit,
    readlink,
    remove_tree,
    short_path,
    walk,
    write_atomic,
)
from tpi.formats import manifest, parsing
from tpi.node.jobs import early_copy, job_secrets, upload_cache
from tpi.node.jobs.inputs import Inputs
from tpi.node.jobs.json_lines import whole_lines
from tpi.node.jobs.records import Record

T = TypeVar("T")
OnError = Callable[[str, OSError], None]

_GIT_INDEX = re.compile(r"(^|/)\.git/(modules/.+/)?index$")


def _lines(shape: type[T], journal: Path) -> list[T]:
    return [parsing.loads(shape, line, journal) for line in whole_lines(journal)]


class WorkingFolder:
    """One worker's working folder."""

    def __init__(self, record: Record, rank: int, pushed: dict[str, manifest.Entry] | None = None) -> None:
        self.record, self.rank, self.folder = record, rank, record.work_of(rank)
        self._pushed = pushed
        self._borrowings = record.folder / f"borrowed-{rank}.jsonl"
        self._checked_out = record.folder / f"checked-out-{rank}"  # Its time spares hashing what is untouched.
        self._removals = record.folder / f"removed-{rank}.jsonl"

    @classmethod
    def all(cls, record: Record) -> list["WorkingFolder"]:
        """The first worker's, and then the others'."""
        first = cls(record, 0)
        return [first, *(cls(record, rank, first.pushed) for rank in record.work_folders() if rank)]

    @functools.cached_property
    def pushed(self) -> dict[str, manifest.Entry]:
        """The snapshot, by path."""
        return self._pushed or {entry.path: entry for entry in manifest.read(self.record.manifest)}

    @functools.cached_property
    def credentials(self) -> dict[str, job_secrets.SecretFile]:
        return job_secrets.files_of(self.record)

    @functools.cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.record)

    @functools.cached_property
    def _borrowed(self) -> dict[str, list[int]]:
        """The inode, size and time of each file that this worker borrowed."""
        return dict(_lines(tuple[str, list[int]], self._borrowings))

    @functools.cached_property
    def _untouched_before(self) -> int:
        return self._checked_out.stat().st_ctime_ns if self._checked_out.exists() else 0

    def place(self, path: str) -> str:
        return f"{self.folder}/{path}"

    def check_out(self) -> None:
        if self.rank or not early_copy.take(self.record, self.folder):
            upload_cache.Cache(self.record.user).check_out(self.record.manifest, self.folder)
        self._checked_out.touch()

    def is_borrowed(self, path: str) -> bool:
        if path not in self._borrowed:
            return self.inputs.is_untouched(self.folder, path)
        try:
            found = lstat(self.place(path))
        except OSError:
            return False
        return self._borrowed[path][1:] == [found.st_size, found.st_mtime_ns]  # A fence changes the inode, the first.

    def is_as_pushed(self, path: str) -> bool:
        if path in self.credentials:
            return job_secrets.is_unchanged(self.place(path), self.credentials[path])
        pushed, file = self.pushed.get(path), self.place(path)
        found = lstat(file)
        if pushed is None:
            return False
        if stat.S_ISLNK(found.st_mode):
            return pushed.kind == manifest.LINK and readlink(file) == pushed.target
        if _GIT_INDEX.search(path):  # git writes it anew just to look at the files.
            return True
        if not pushed.is_file or not stat.S_ISREG(found.st_mode) or found.st_size != pushed.size:
            return False
        return found.st_ctime_ns < self._untouched_before or hash_file(file)[1] == pushed.digest

    def owns(self, path: str) -> bool:
        """Whether this worker wrote the file."""
        try:
            return not self.is_borrowed(path) and not self.is_as_pushed(path)
        except FileNotFoundError:
            return False
        except OSError:  # Something of its own is in the way.
            return True

    def removed(self) -> list[str]:
        """The pushed paths that this worker removed. None are known if `gc` of an earlier release has been here."""
        missing = list(filter(self._is_missing, self.pushed))  # Before the look for a note, as `gc` may begin.
        if self._removals.exists() or (self.record.folder / "collected").exists():
            return _lines(str, self._removals)
        return missing

    def _is_missing(self, path: str) -> bool:
        try:
            lstat(self.place(path))
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def note_removed(self) -> None:
        """Before `gc` removes further pushed files."""
        if not self._removals.exists():
            try:
                write_atomic(self._removals, "".join(json.dumps(path) + "\n" for path in self.removed()), durable=False)
            except OSError:  # An empty file needs no room.
                with contextlib.suppress(OSError):
                    self._removals.touch()

    def files(self, on_error: OnError | None = None, *, unlock: bool = False) -> Iterator[str]:
        """The paths of all files and symlinks."""
        entries = walk(self.folder, on_error, unlock=unlock)
        return (path for path, entry in entries if entry.is_symlink() or entry.is_file())

    def drop_borrowed(self) -> None:
        """Remove borrowed files, and the folders made only for them, which could pass for checkpoints."""
        for path in self._borrowed:
            if self.is_borrowed(path):
                permit(os.path.dirname(self.place(path)), stat.S_IWUSR)
                os.unlink(self.place(path))
            with contextlib.suppress(OSError):  # At the first that is not empty.
                for folder in itertools.takewhile(lambda parent: parent not in self.pushed, parents(path)):
                    os.rmdir(self.place(folder))


class FileTree:
    """One tree made of several workers' files: where the file of each name is."""

    def __init__(self) -> None:
        self.places: dict[str, str] = {}
        self._folders: set[str] = set()

    def _new_folders(self, name: str) -> list[str]:
        return list(itertools.takewhile(lambda parent: parent not in self._folders, parents(name)))

    def is_free(self, name: str) -> bool:
        """Whether a file could have this name: nothing else has it, and no file has that of a parent."""
        return name not in self._folders and self.places.keys().isdisjoint([name, *self._new_folders(name)])

    def add(self, name: str, place: str) -> None:
        self.places[name] = place
        self._folders.update(self._new_folders(name))

    def add_folder(self, name: str) -> None:
        self._folders.update([name, *self._new_folders(name)])

    def merge(self, first: WorkingFolder, other: WorkingFolder, files: Iterable[tuple[str, str]]) -> None:
        """Add another worker's files. One whose name a different file has goes under `node-RANK/`."""
        for path, place in files:
            if (taken := self.places.get(path)) == first.place(path) and not first.owns(path):
                self.add(path, place)
            elif not taken or not _are_equal(taken, place):
                aside = (f"node-{other.rank}{'_' * tries}/{path}" for tries in itertools.count())
                self.add(next(filter(self.is_free, itertools.chain([path], aside))), place)


def _are_equal(one: str, other: str) -> bool:
    try:
        with short_path(one) as one, short_path(other) as other:
            if os.path.islink(one) and os.path.islink(other) and os.readlink(one) == os.readlink(other):
                return True
            return filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False


def written(record: Record, on_error: OnError | None = None, *, unlock: bool = False) -> dict[str, str]:
    """Where each file or symlink is that a worker wrote, by the name that it would have as an output."""
    (first, *others), names = WorkingFolder.all(record), FileTree()
    for path, entry in walk(first.folder, on_error, unlock=unlock):
        if entry.is_dir(follow_symlinks=False):
            names.add_folder(path)
        elif (entry.is_symlink() or entry.is_file()) and not first.is_borrowed(path):
            names.add(path, first.place(path))
    for other in others:
        own = filter(other.owns, other.files(on_error, unlock=unlock))
        names.merge(first, other, ((path, other.place(path)) for path in own))
    return {name: place for name, place in names.places.items() if place != first.place(name) or first.owns(name)}


def _move(source: str, folder: Path, name: str, made: set[str]) -> None:
    make_parents(folder, name, made)
    with short_path(source) as old, short_path(f"{folder}/{name}") as new:
        os.replace(old, new)


def move_to_first(record: Record) -> None:
    """Move the other workers' files to the first's folder, for the commands that run there alone.

    What cannot be moved stays, and is still an output.
    """
    (first, *others), made = WorkingFolder.all(record), set[str]()
    for other in others:
        for path in filter(other.owns, other.files()):
            if not first.owns(path) and not _passes_a_link(first, path, made):
                with (record.folder / "moved.jsonl").open("ab") as journal:
                    journal.write(json.dumps([path, other.rank]).encode() + b"\n")
                with contextlib.suppress(PermissionError):
                    _move(other.place(path), first.folder, path, made)


def _passes_a_link(work: WorkingFolder, path: str, folders: set[str]) -> bool:
    """Whether a parent is a symlink, which could lead to storage that all workers share."""
    for parent in itertools.takewhile(lambda parent: parent not in folders, parents(path)):
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISLNK(lstat(work.place(parent)).st_mode):
                return True
    return False


def move_back(record: Record) -> None:
    """Undo `move_to_first` before another attempt, or the first folder would have older versions of its files."""
    for path, rank in _lines(tuple[str, int], journal := record.folder / "moved.jsonl"):
        with (
            contextlib.suppress(FileNotFoundError, PermissionError),
            short_path(f"{record.work}/{path}") as moved,
            short_path(f"{record.work_of(rank)}/{path}") as home,
        ):
            if not os.path.lexists(home):
                os.rename(moved, home)
    journal.unlink(missing_ok=True)


def unite(record: Record) -> None:
    """Give ranks that cooperate one folder, where an earlier release gave them one each. Can be repeated after a crash.

    If something cannot be read or moved, the other folders stay, and what is in them can still be pulled.
    """
    if record.work_folders().keys() <= {0}:
        _remove_notes(record)
        return
    first, *others = WorkingFolder.all(record)
    if not first.folder.exists():
        first.check_out()
    first.drop_borrowed()
    (record.folder / "moved.jsonl").unlink(missing_ok=True)
    stuck, made = list[str](), set[str]()
    own = written(record, lambda path, _: stuck.append(path), unlock=True)
    _repoint_links(first, own)
    for name, place in own.items():
        if place != first.place(name):
            try:
                permit(os.path.dirname(place), stat.S_IWUSR)
                _open_for_writing(first, name)
                _move(place, first.folder, name, made)
            except PermissionError:
                stuck.append(name)
    if not stuck:
        for other in others:
            remove_tree(other.folder)
        _remove_notes(record)


def _remove_notes(record: Record) -> None:
    for name in os.listdir(record.folder):
        if re.fullmatch(r"borrow(ed|ing)-.+|checked-out-[1-9]\d*", name):
            (record.folder / name).unlink()


def _open_for_writing(work: WorkingFolder, path: str) -> None:
    for parent in (*parents(path), ""):
        with contextlib.suppress(FileNotFoundError):
            permit(work.place(parent), stat.S_IWUSR)
            break


def _repoint_links(first: WorkingFolder, own: dict[str, str]) -> None:
    """Change the symlinks that name a working folder that is about to go."""
    names, draft = {place: name for name, place in own.items()}, first.record.folder / "link.new"
    in_another = re.compile(rf"{re.escape(str(first.folder))}-\d+(?:/|$)(.*)", re.S)
    for place in own.values():
        if stat.S_ISLNK(lstat(place).st_mode) and (match := in_another.match(target := readlink(place))):
            draft.unlink(missing_ok=True)
            draft.symlink_to(first.place(names.get(target, match[1])))
            permit(os.path.dirname(place), stat.S_IWUSR)
            with short_path(place) as link:
                draft.replace(link)
