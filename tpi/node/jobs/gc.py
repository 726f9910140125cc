"""Freeing a user's space. Nothing goes that a job made, or that a record needs to give back what ran."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import locked, read_json, remove_tree, walk
from tpi.formats import layout
from tpi.formats.wire import Message
from tpi.node.jobs import records, save_outputs, status, sweeps, upload_cache
from tpi.node.jobs.records import FINAL, Record
from tpi.node.jobs.workdirs import Work
from tpi.text import timestamp

KEEP_FOR = 7 * 86_400
TRASH = ".deleted-"


def collect(request: Message) -> Message:
    cache, before = upload_cache.Cache(records.current_user()), time.time() - request.get("older_than", KEEP_FOR)
    jobs = status.describe(Record.all())
    ended = [job for job in jobs if job["status"] in FINAL and (job["ended"] or "") <= (timestamp(before) or "")]
    try:
        with locked(cache.lock, wait=False):
            freed = sum(map(_remove_what_can_go, _abandoned(cache))) + _unlisted(cache, before)
    except BlockingIOError:
        raise TpiError("A push of yours is under way. Try again when it has ended.") from None
    freed += sum(_working_copies(Record.of(job["id"]), cache) for job in ended)
    freed += _downloads(before)
    return {"freed": freed + _images(cache, before, {job["image"] for job in jobs if job["status"] not in FINAL})}


def _remove(path: Path) -> int:
    """Gives the bytes that this frees."""
    if not path.is_dir() or path.is_symlink():
        found = path.lstat()
        path.unlink()
        return found.st_size if found.st_nlink == 1 else 0
    files = (entry.stat() for _, entry in walk(path, unlock=True) if entry.is_file(follow_symlinks=False))
    size = sum(found.st_size for found in files if found.st_nlink == 1)
    remove_tree(path)
    return size


def _remove_what_can_go(path: Path) -> int:
    try:
        return _remove(path)
    except OSError:  # It has gone meanwhile, or holds what only root can remove.
        return 0


def _abandoned(cache: upload_cache.Cache) -> Iterator[Path]:
    """What a command that was cut off has left."""
    jobs = layout.JOBS / records.current_user()
    yield from cache.staging.glob("*")
    yield from jobs.glob(f"{TRASH}*")
    for path in jobs.glob("s-*.json"):
        if not any(Record.of(job).folder.exists() for job in sweeps.read(path.stem)["jobs"]):
            yield path


def _unlisted(cache: upload_cache.Cache, before: float) -> int:
    listed: set[str] = set()
    for record in Record.all():
        with contextlib.suppress(FileNotFoundError):
            listed.update(digest for _, _, digest in upload_cache.contents(record.manifest))
    unlisted = (path for path in cache.folder.glob("[0-9a-f][0-9a-f]/*") if path.name not in listed)
    return sum(_remove(path) for path in unlisted if path.stat().st_mtime <= before)


def _working_copies(record: Record, cache: upload_cache.Cache) -> int:
    """The pushed files that the job left as they were. The cache still has them."""
    done, freed = record.folder / "collected", 0
    with contextlib.suppress(FileNotFoundError):  # The job was deleted meanwhile.
        if done.exists():
            return 0
        save_outputs.drop_unpublished(record)
        freed += sum(map(_remove_what_can_go, _half_made(record)))
        if not read_json(record.outputs_file):  # Unsaved outputs are pulled from these folders.
            return freed
        for work in Work.all(record):
            for path, size, digest in upload_cache.contents(record.manifest):
                with contextlib.suppress(OSError):
                    file = work.folder.resolve() / path
                    if os.path.realpath(file) == str(file) and cache.has(size, digest) and work.is_as_pushed(path):
                        freed += _remove(file)
            with contextlib.suppress(PermissionError):
                work.drop_borrowed()
        done.touch()
    return freed


def _half_made(record: Record) -> Iterator[Path]:
    """The copies that an attempt was making when it was cut off."""
    for path in record.folder.iterdir():
        is_a_draft = re.fullmatch(r"work(-\d+)?\.new", path.name) and path.with_suffix("").exists()
        if is_a_draft or re.fullmatch(r"project\.tar|renewing|work(-\d+)?\.partial", path.name):
            yield path


def _downloads(before: float) -> int:
    """pip's cache, which all of a user's jobs add to."""
    freed, cache = 0, layout.HOMES / records.current_user() / ".cache/pip"
    for path, entry in walk(cache):
        with contextlib.suppress(OSError):
            found = entry.stat(follow_symlinks=False)
            if not entry.is_dir(follow_symlinks=False) and max(found.st_atime, found.st_mtime) <= before:
                freed += _remove(cache / path)
    return freed


def _images(cache: upload_cache.Cache, before: float, in_use: set[str]) -> int:
    freed = 0
    for note in cache.images.glob("*.json"):
        with contextlib.suppress(BlockingIOError), locked(note.with_suffix(".lock"), wait=False):
            if note.stat().st_mtime <= before and read_json(note)["image"] not in in_use:
                freed += _remove(note.with_suffix("")) if note.with_suffix("").exists() else 0
                note.unlink()
    return freed
