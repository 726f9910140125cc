"""Putting an attempt's outputs on disk for good, where no attempt that was given up can change them.

They are staged in the attempt's own folder, and every step names a path in there. The next attempt takes that
folder away as it begins, so a coordinator that was paused and comes back can do nothing more.
"""

import contextlib
import errno
import os
import shutil
import stat
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import hash_file, locked, lstat, make_parents, permit, remove_tree, short_path, sync, walk, write_json
from tpi.formats.job_files import FileEntry, SavedOutputs
from tpi.formats.parsing import Damaged
from tpi.node.jobs.records import Attempt, Record

# What is wrong with one entry. Any other error, such as a full disk, means that the outputs cannot be saved.
ENTRY_ERRORS = (errno.EACCES, errno.EPERM, errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_STAGING, _WITHDRAWN = "saving", "withdrawn"


def file_entry(name: str, place: str) -> FileEntry:
    (size, digest), found = hash_file(place), lstat(place)
    executable = bool(found.st_mode & stat.S_IXUSR)
    return {"path": name, "size": size, "sha256": digest, "executable": executable, "mtime_ns": found.st_mtime_ns}


class Staging:
    """The folder in which an attempt gathers its outputs before it publishes them."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._record = attempt, attempt.record
        self._folder = attempt.folder / _STAGING
        self._files, self._made = self._folder / "outputs", set[str]()
        self._own = tuple(f"{folder}/" for folder in self._record.work_folders().values())
        self._may_be_open = any(map(self._may_come_back, self._record.attempts()))

    def _may_come_back(self, attempt: Attempt) -> bool:
        """Whether it had a worker that nobody saw end."""
        try:
            state = attempt.state()
        except Damaged:  # As a power cut leaves it.
            return True
        was_cut_off = attempt.number < self._attempt.number and attempt.workers.exists() and "status" not in state
        return was_cut_off or bool(state.get("interrupted") or state.get("lost"))

    def __enter__(self) -> "Staging":
        with locked(self._record.lock):
            self._require_current()
            self._folder.mkdir()
            self._files.mkdir()
        return self

    def __exit__(self, *_: object) -> None:
        _discard(self._folder)

    def _require_current(self) -> None:
        if self._attempt.is_closed():
            raise TpiError("the attempt was given up meanwhile")

    def add(self, name: str, source: str) -> FileEntry:
        """Stage a file, read-only and synced."""
        make_parents(self._files, name, self._made)
        with short_path(source) as old, short_path(f"{self._files}/{name}") as new:
            found = os.lstat(old)
            # A hard link costs no space. A file that is not the job's alone, though, could change under another name.
            is_own = source.startswith(self._own) and found.st_uid == os.geteuid()
            is_alone = is_own and found.st_nlink == 1
            if is_own:
                permit(old, stat.S_IRUSR)
            if is_alone and self._may_be_open and shutil.disk_usage(self._files).free > 2 * found.st_size:
                self._renew(old, new, found)
            elif not is_alone or not _hard_link(old, new):
                _copy(old, new, found)
            os.chmod(new, (stat.S_IMODE(found.st_mode) | stat.S_IRUSR) & ~stat.S_IWUSR)
            sync(new)
            return file_entry(name, new)

    def _renew(self, old: str, new: str, found: os.stat_result) -> None:
        """Put a copy in a file's place, since being read-only does not stop a process that has the file open."""
        _copy(old, new, found)
        os.chmod(new, stat.S_IMODE(found.st_mode) & ~stat.S_IWUSR | stat.S_IRUSR)
        sync(new)
        if _hard_link(new, spare := f"{self._folder}/spare"):
            try:
                os.replace(spare, old)
            except PermissionError:
                os.unlink(spare)

    def publish(self, listing: SavedOutputs) -> None:
        """Make the staged files the job's outputs."""
        self._require_current()
        for folder in ("", *self._made):
            sync(f"{self._files}/{folder}")
        write_json(draft := self._folder / "outputs.json", listing)
        with locked(self._record.lock):
            self._require_current()
            self._files.rename(self._record.outputs)
            draft.rename(self._record.outputs_file)
        sync(self._record.folder)


def _copy(source: str, target: str, found: os.stat_result) -> None:
    shutil.copyfile(source, target)
    os.utime(target, ns=(found.st_atime_ns, found.st_mtime_ns))


def _hard_link(source: str, target: str) -> bool:
    try:
        os.link(source, target)
    except OSError:  # The file system has none, say. The caller copies instead.
        return False
    return True


def withdraw(record: Record) -> None:
    """As an attempt begins: what earlier ones saved, or began to save, is only working files again."""
    record.outputs_file.unlink(missing_ok=True)
    drop_unpublished(record)
    _discard(record.outputs)


def drop_unpublished(record: Record) -> None:
    """Remove what attempts have staged. The rename first stops one that is still adding to it."""
    for attempt in record.attempts():
        with contextlib.suppress(FileNotFoundError):
            (attempt.folder / _STAGING).rename(attempt.folder / _WITHDRAWN)
        _discard(attempt.folder / _WITHDRAWN)


def _discard(folder: Path) -> None:
    for path, entry in walk(folder):
        if entry.is_file(follow_symlinks=False):
            with contextlib.suppress(FileNotFoundError, PermissionError):
                permit(f"{folder}/{path}", stat.S_IWUSR)
    remove_tree(folder)
