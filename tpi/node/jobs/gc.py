"""Freeing a user's space. Nothing goes that a job made, or that a record needs to give back what ran."""

import contextlib
import logging
import os
import re
import stat
import time
from collections.abc import Iterator
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import locked, lstat, remove_tree, walk
from tpi.formats import layout, parsing
from tpi.formats.image_reference import ImageNote
from tpi.formats.job_record import SweepJobs
from tpi.formats.job_verbs import CollectReply, CollectRequest
from tpi.formats.parsing import Damaged
from tpi.node.jobs import records, save_outputs, status, sweeps, upload_cache
from tpi.node.jobs.records import FINAL, Record
from tpi.node.jobs.workdirs import WorkingFolder
from tpi.text import timestamp

log = logging.getLogger(__name__)

KEEP_FOR = 7 * 86_400
TRASH = ".deleted-"


def collect(request: CollectRequest) -> CollectReply:
    """Remove what the current user's jobs no longer need, and have not for a while."""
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
    """Remove a file or a folder, and give the bytes that this frees."""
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
    except OSError as error:  # It has gone meanwhile, or holds what only root can remove.
        log.info("%s was not removed: %s", path, error)
        return 0


def _abandoned(cache: upload_cache.Cache) -> Iterator[Path]:
    """What a command that was cut off has left."""
    jobs = layout.JOBS / records.current_user()
    yield from cache.staging.glob("*")
    yield from jobs.glob(f"{TRASH}*")
    for path in jobs.glob("s-*.json"):
        try:
            members = [Record.of(job) for job in sweeps.read(path.stem, SweepJobs)["jobs"]]
        except TpiError as error:  # It is damaged, or was deleted meanwhile.
            log.warning("%s", error)
            continue
        if not any(record.folder.exists() for record in members):
            yield path


def _unlisted(cache: upload_cache.Cache, before: float) -> int:
    """Remove the old contents of the cache that no job's snapshot has, and the old parts of files."""
    listed: set[str] = set()
    for record in Record.all():
        with contextlib.suppress(FileNotFoundError):  # The job was deleted meanwhile.
            listed.update(digest for _, _, digest in upload_cache.contents(record.manifest))
    unlisted = (path for path in cache.folder.glob("[0-9a-f][0-9a-f]/*") if path.name not in listed)
    return sum(_remove(path) for path in (*unlisted, *cache.partial.glob("*")) if path.stat().st_mtime <= before)


def _working_copies(record: Record, cache: upload_cache.Cache) -> int:
    """Remove the pushed files and inputs that the job left as they were. The cache and the record still have them."""
    if (done := record.folder / "collected").exists():
        return 0
    freed = 0
    try:
        save_outputs.drop_unpublished(record)
        freed += sum(map(_remove_what_can_go, _half_made(record)))
        if record.saved_outputs():  # Unsaved outputs are pulled from these folders.
            freed += sum(_unchanged_copies(work, cache) + _copied_inputs(work) for work in WorkingFolder.all(record))
            done.touch()
    except FileNotFoundError:
        log.info("Job %s was deleted while its space was being freed.", record.id)
    except Damaged as error:
        log.warning("Job %s keeps its working folders: %s", record.id, error)
    return freed


def _unchanged_copies(work: WorkingFolder, cache: upload_cache.Cache) -> int:
    freed = 0
    work.note_removed()
    for path, size, digest in upload_cache.contents(work.record.manifest):
        try:
            file = work.folder.resolve() / path
            if os.path.realpath(file) == str(file) and cache.has(size, digest) and work.is_as_pushed(path):
                freed += _remove(file)
        except OSError as error:  # The job has removed it, or closed its folder.
            log.debug("%s was not removed: %s", work.place(path), error)
    with contextlib.suppress(PermissionError):  # The job has closed a folder.
        work.drop_borrowed()
    return freed


def _copied_inputs(work: WorkingFolder) -> int:
    if not work.record.staged.exists():
        return 0
    paths = (path for path in work.files() if work.inputs.is_untouched(work.folder, path))
    return sum(
        _remove_what_can_go(work.folder / path) for path in paths if stat.S_ISREG(lstat(work.place(path)).st_mode)
    )


def _half_made(record: Record) -> Iterator[Path]:
    """The copies that an attempt was making when it was cut off."""
    for path in record.folder.iterdir():
        is_a_draft = re.fullmatch(r"work(-\d+)?\.new", path.name) and path.with_suffix("").exists()
        if is_a_draft or re.fullmatch(r"project\.tar|renewing|early|work(-\d+)?\.partial", path.name):
            yield path
    yield from record.inputs.glob("[!j]*")


def _downloads(before: float) -> int:
    """Remove the old files of pip's cache, which all of a user's jobs add to."""
    freed, cache = 0, layout.HOMES / records.current_user() / ".cache/pip"
    for path, entry in walk(cache):
        try:
            found = entry.stat(follow_symlinks=False)
        except FileNotFoundError:  # pip has just removed it.
            continue
        if not entry.is_dir(follow_symlinks=False) and max(found.st_atime, found.st_mtime) <= before:
            freed += _remove_what_can_go(cache / path)
    return freed


def _images(cache: upload_cache.Cache, before: float, in_use: set[str | None]) -> int:
    """Remove the unpacked images that no job has used for a while."""
    freed = 0
    for note in cache.images.glob("*.json"):
        with contextlib.suppress(BlockingIOError), locked(note.with_suffix(".lock"), wait=False):
            if note.stat().st_mtime <= before and _is_unused(note, in_use):
                if note.with_suffix("").exists():
                    freed += _remove(note.with_suffix(""))
                note.unlink()
    return freed


def _is_unused(note: Path, in_use: set[str | None]) -> bool:
    try:
        return parsing.loads(ImageNote, note.read_bytes(), note)["image"] not in in_use
    except Damaged as error:  # As a power cut leaves it. The image's next use writes it anew.
        log.warning("An image stays: %s", error)
        return False
