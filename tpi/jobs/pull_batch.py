"""Landing small files many at a time. One by one, each would cost a folder of its own and a flush of the disk."""

import ctypes
import itertools
import os
import shutil
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from tpi.files import sync
from tpi.formats.job_files import Entry, FileEntry
from tpi.jobs.pull_folder import BAD_NAME, Target, set_time, time_of

SMALL = 1 << 20  # A file of up to this size is checked in memory. It is fetched anew after an interruption.
LAND_EVERY = 2  # Seconds. A pull that is killed fetches the small files of this long again.
_LARGE = 64 << 20
_SYNC_AHEAD_EVERY = 2000  # Files.
_SYNCED_SINGLY = 50  # For more files than this, it is quicker to sync their whole file system.


def offset_of(entry: FileEntry, target: Target) -> int:
    """How much of a file need not be fetched again."""
    if entry["size"] > SMALL:
        partial = target.partial(entry)
        return partial.stat().st_size if partial.exists() else 0
    if target.has_begun(entry["path"]):
        target.discard(entry)
    return 0


@dataclass
class _Siblings:
    """Whole files that go to one folder. They wait in `place`, under their own names."""

    folder: str
    place: str
    files: list[FileEntry] = field(default_factory=list)


class Batch:
    """Files that have arrived whole, and have yet to get their paths. Those that do go to `on_landed`.

    A name that the file system refuses goes to `misfits`, with the reason.
    """

    def __init__(
        self, target: Target, force: bool, on_landed: Callable[[Entry], object], misfits: dict[str, str]
    ) -> None:
        self._target, self._force, self._on_landed, self._misfits = target, force, on_landed, misfits
        self._waiting: list[_Siblings] = []
        self._due, self._added = 0.0, itertools.count(1)
        # The disk works while more files arrive, so that `land` has less to wait for.
        self._syncing = threading.Thread()

    def add(self, entry: FileEntry, data: bytes) -> None:
        folder, _, name = entry["path"].rpartition("/")
        if not self._waiting:
            self._due = time.monotonic() + LAND_EVERY
        if not self._waiting or self._waiting[-1].folder != folder:
            self._waiting.append(_Siblings(folder, self._target.new_waiting_folder()))
        siblings = self._waiting[-1]
        try:
            _write(f"{siblings.place}/{name}", entry, data)
        except OSError as error:
            self._note_bad_name(error, [entry])
        else:
            siblings.files.append(entry)
        if time.monotonic() > self._due:
            self.land()
        elif next(self._added) % _SYNC_AHEAD_EVERY == 0 and not self._syncing.is_alive():
            self._syncing = threading.Thread(target=_sync_file_system, args=[siblings.place], daemon=True)
            self._syncing.start()

    def land_before(self, coming: FileEntry) -> None:
        """Do not keep these files waiting for one that is too large to join them, if that will take long."""
        if coming["size"] > _LARGE or time.monotonic() > self._due:
            self.land()

    def land(self) -> None:
        """Have the files written to the disk, and then give them their paths."""
        waiting, self._waiting = self._waiting, []
        try:
            _sync(waiting)
            for siblings in waiting:
                try:
                    self._land(siblings)
                except OSError as error:
                    self._note_bad_name(error, siblings.files)
        finally:
            for siblings in waiting:
                if os.access(siblings.place, os.F_OK):
                    shutil.rmtree(siblings.place, ignore_errors=True)

    def _land(self, siblings: _Siblings) -> None:
        if not (files := siblings.files):
            return
        newest = max(map(time_of, files))
        # An interrupt or a full disk can leave a file there that is not whole, and so is not listed.
        is_whole = len(os.listdir(siblings.place)) == len(files)
        if is_whole and self._target.adopt_folder(siblings.place, siblings.folder, newest):
            for entry in files:
                self._on_landed(entry)
            return
        with self._target.renaming_beside(files[0]["path"], newest, self._force) as rename:
            for entry in files:
                try:
                    rename(_place_of(entry, siblings), entry["path"])
                except OSError as error:
                    self._note_bad_name(error, [entry])
                else:
                    self._on_landed(entry)

    def _note_bad_name(self, error: OSError, files: list[FileEntry]) -> None:
        if error.errno not in BAD_NAME:
            raise error
        self._misfits.update((entry["path"], str(error.strerror)) for entry in files)


def _place_of(entry: FileEntry, siblings: _Siblings) -> str:
    return f"{siblings.place}/{entry['path'].rpartition('/')[2]}"


def _write(place: str, entry: FileEntry, data: bytes) -> None:
    file = os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if entry["executable"] else 0o666)
    try:
        while data:
            data = data[os.write(file, data) :]
        set_time(file, entry)
    finally:
        os.close(file)


def _sync(waiting: list[_Siblings]) -> None:
    is_many = sum(len(siblings.files) for siblings in waiting) > _SYNCED_SINGLY
    if not (is_many and _sync_file_system(waiting[0].place)):
        for siblings in waiting:
            for entry in siblings.files:
                sync(_place_of(entry, siblings))


def _sync_file_system(place: str) -> bool:
    """Gives whether that worked. Only Linux can do it, and it may fail for another program's file."""
    if not (syncfs := getattr(ctypes.CDLL(None), "syncfs", None)):
        return False
    try:
        folder = os.open(place, os.O_RDONLY)
    except OSError:
        return False
    try:
        return bool(syncfs(folder) == 0)
    finally:
        os.close(folder)
