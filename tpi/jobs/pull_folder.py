"""The folder that a pull writes into. Nothing that a cluster lists can lead out of it."""

import contextlib
import errno
import fcntl
import functools
import hashlib
import itertools
import os
import shutil
import stat
import tempfile
import time
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path

from tpi import text
from tpi.errors import TpiError
from tpi.files import dir_fd_and_name, hash_file, is_inside, parents, readlink, sync
from tpi.formats.job_files import Entry, FileEntry
from tpi.jobs.walk import PARTIAL_PULLS
from tpi.node.jobs.workdirs import FileTree

BAD_NAME = (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL)  # How a file system refuses a name.
_WHOLE = "whole-"
_LONGEST_FOLDER = 700  # Bytes. With a name of 255, that is still a path that every system takes.


def ignores_case(folder: Path) -> bool:
    with tempfile.NamedTemporaryFile(dir=folder, prefix="case") as probe:
        return (folder / Path(probe.name).name.upper()).exists()


class Target:
    """Checks and places the files that arrive in one folder.

    Paths are text and may be of any length. Each folder is looked at once, however many files are below it.
    """

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._staging = self.root / PARTIAL_PULLS
        self.overwrites = False  # Whether what `to_fetch` gave replaces any file.
        self._folders: set[str] = set()  # Known to exist, and to be inside.
        self._made: set[str] = set()  # Those of them that this pull has made.
        self._numbers = itertools.count()
        self._begun: set[str] = set()  # The names in the staging folder as this pull began.

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Hold the folder for one pull at a time. Partial files stay for the next only if this one does not finish."""
        self.root.mkdir(parents=True, exist_ok=True)
        self._folders.clear()
        lock = os.open(self.root, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # Some network file systems cannot lock a folder.
                fcntl.flock(lock, fcntl.LOCK_EX)
            if self._staging.is_symlink():
                raise TpiError(f"{self._staging} is a symlink. Remove it.")
            self._staging.mkdir(exist_ok=True)
            self._begun = set(os.listdir(self._staging))
            for name in self._begun:
                if name.startswith(_WHOLE):  # A pull was killed before it could land these.
                    shutil.rmtree(self._staging / name)
            yield
        finally:
            with contextlib.suppress(OSError):  # It still has partial files.
                self._staging.rmdir()
            os.close(lock)

    def to_fetch(self, entries: list[Entry], force: bool, same: Callable[[Entry], bool] | None = None) -> list[Entry]:
        """The entries that are not here yet. Refuses, before anything is written, if any cannot be."""
        self._check_names(entries)
        is_same = same or self._is_same
        wanted, differing, absent = [], [], set[str]()
        for entry in entries:
            path = entry["path"]
            is_new = path.rpartition("/")[0] in absent or self._lacking_folders(path, absent)
            if is_new or not (found := self._look_at(path)):
                wanted.append(entry)
            elif not is_same(entry):
                if stat.S_ISDIR(found.st_mode):
                    shown = self._shown(path)
                    raise TpiError(f"{shown} is a folder here and not there. Move it, or choose another folder.")
                wanted.append(entry)
                differing.append(path)
        if differing and not force:
            named = text.some(map(text.path, differing))
            raise TpiError(
                f"Nothing was pulled, because it would overwrite different files in {self.root}: {named}. "
                "Use --force to overwrite them, or another folder to keep both."
            )
        self.overwrites = bool(differing)
        return wanted

    @staticmethod
    def keeps(path: str, link: str) -> bool:
        """Whether a symlink at `path` stays inside."""
        return link == os.path.normpath(link) and is_inside(os.path.normpath(os.path.join(os.path.dirname(path), link)))

    def make_folder(self, relative: str) -> None:
        if is_inside(relative) and not self._is_reserved(relative):
            lacking = self._lacking_folders(relative, set())
            if lacking or not self._look_at(relative):
                with self._keeping_time(relative, lacking, 0):
                    self._make([*lacking, relative])

    @functools.cached_property
    def _ignores_case(self) -> bool:
        return ignores_case(self._staging)

    def _key(self, path: str) -> str:
        return unicodedata.normalize("NFD", path).casefold() if self._ignores_case else path

    def _is_reserved(self, path: str) -> bool:
        return self._key(path.partition("/")[0]) == PARTIAL_PULLS

    def misfits(self, entries: list[Entry]) -> dict[str, str]:
        """The paths that this folder cannot hold beside the entries before them, each with the reason."""
        paths = [entry["path"] for entry in entries]
        if self._all_fit(paths):
            return {}
        names, misfits = FileTree(), {}
        for path in paths:
            if self._is_reserved(path):
                misfits[path] = f"a pull keeps its own files in {PARTIAL_PULLS}"
            elif names.is_free(key := self._key(path)):
                names.add(key, path)
            else:
                misfits[path] = f"this file system does not tell it from {text.path(names.places.get(key, 'another'))}"
        return misfits

    def _all_fit(self, paths: list[str]) -> bool:
        """Whether there are no misfits, which is far quicker to tell than which they are."""
        keys, folders = set(map(self._key, paths)), set[str]()
        for folder in {key.rpartition("/")[0] for key in keys}:
            while folder and folder not in folders:
                folders.add(folder)
                folder = folder.rpartition("/")[0]
        return len(keys) == len(paths) and keys.isdisjoint(folders) and PARTIAL_PULLS not in keys | folders

    def _check_names(self, entries: list[Entry]) -> None:
        for entry in entries:
            path = entry["path"]
            if not is_inside(path) or ("link" in entry and not self.keeps(path, entry["link"])):
                raise TpiError(f"Nothing was pulled: {path!r} would lead out of {self.root}.")
        if misfits := self.misfits(entries):
            path, why = next(iter(misfits.items()))
            raise TpiError(f"Nothing was pulled: {self._shown(path)} cannot be made, since {why}.")

    def _shown(self, relative: str) -> str:
        return f"{self.root}/{text.path(relative)}"

    def _look_at(self, relative: str, *, follow: bool = False) -> os.stat_result | None:
        try:
            with dir_fd_and_name(f"{self.root}/{relative}") as (folder, name):
                return os.stat(name, dir_fd=folder, follow_symlinks=follow)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ELOOP, *BAD_NAME):
                raise
            return None

    def _lacking_folders(self, relative: str, absent: set[str]) -> list[str]:
        """The missing folders on the way to a path, outermost first, from one known to be `absent`.

        Those that exist are checked to be folders inside the target.
        """
        unknown = []
        for folder in parents(relative):
            if folder in self._folders:
                break
            unknown.append(folder)
            if folder in absent:
                break
        while unknown and unknown[-1] not in absent and (found := self._look_at(unknown[-1])):
            self._check_folder(unknown.pop(), found)
        absent.update(unknown)
        return unknown[::-1]

    def _check_folder(self, folder: str, found: os.stat_result | None) -> None:
        if found and stat.S_ISLNK(found.st_mode):
            try:
                is_within = Path(os.path.realpath(self.root / folder, strict=True)).is_relative_to(self.root)
            except OSError:
                is_within = False
            if not is_within:
                shown = self._shown(folder)
                raise TpiError(f"{shown} is a symlink that leads out of {self.root}. Choose another folder.")
            found = self._look_at(folder, follow=True)
        if not found or not stat.S_ISDIR(found.st_mode):
            raise TpiError(f"{self._shown(folder)} is a folder there and not here. Move it, or choose another folder.")
        self._folders.add(folder)

    def _make(self, folders: list[str]) -> None:
        for relative in folders:
            with dir_fd_and_name(f"{self.root}/{relative}") as (folder, name):
                os.mkdir(name, dir_fd=folder)
            self._made.add(relative)
            self._folders.add(relative)

    @contextlib.contextmanager
    def _keeping_time(self, relative: str, new_folders: list[str], mtime: int) -> Iterator[None]:
        """Folders get the times that they would have if this had been made at `mtime`: scripts sort them by those."""
        outer = [*new_folders, relative][0].rpartition("/")[0]
        before = self._look_at(outer, follow=True)
        yield
        times = dict.fromkeys(new_folders, mtime) if mtime else {}
        if before:
            times[outer] = max(before.st_mtime_ns, mtime)
        for path, moment in times.items():
            # The folder may be someone else's, and its time is only a convenience.
            with contextlib.suppress(OSError), dir_fd_and_name(f"{self.root}/{path}") as (folder, name):
                os.utime(name, ns=(time.time_ns(), moment), dir_fd=folder)

    def _is_same(self, entry: Entry) -> bool:
        path = f"{self.root}/{entry['path']}"
        if not (found := self._look_at(entry["path"], follow="link" not in entry)):
            return False
        if "link" in entry:
            return stat.S_ISLNK(found.st_mode) and readlink(path) == entry["link"]
        return stat.S_ISREG(found.st_mode) and found.st_size == entry["size"] and hash_file(path)[1] == entry["sha256"]

    def partial(self, entry: Entry) -> Path:
        """Where a file grows until it is whole. Other versions of the file are dropped when this one lands."""
        return self._versions(entry["path"]) / hashlib.sha256(str(entry.get("sha256")).encode()).hexdigest()[:32]

    def _versions(self, path: str) -> Path:
        return self._staging / hashlib.sha256(os.fsencode(path)).hexdigest()[:32]

    def has_begun(self, path: str) -> bool:
        """Whether an earlier pull has left a part of this file."""
        return bool(self._begun) and self._versions(path).name in self._begun

    def discard(self, entry: Entry) -> None:
        self.discard_path(entry["path"])

    def discard_path(self, path: str) -> None:
        """Remove all partial versions of a file."""
        shutil.rmtree(self._versions(path), ignore_errors=True)

    def land(self, entry: Entry, force: bool) -> None:
        """Give a file that has grown whole, or a link, its final name."""
        partial, relative = self.partial(entry), entry["path"]
        if "link" in entry:
            self.discard(entry)
            partial.parent.mkdir()
            partial.symlink_to(entry["link"])
        else:
            if entry["executable"]:
                mode = stat.S_IMODE(partial.stat().st_mode)
                partial.chmod(mode | (mode & 0o444) >> 2)
            set_time(partial, entry)
            sync(partial)
        with self.renaming_beside(relative, 0 if "link" in entry else time_of(entry), force) as rename:
            rename(str(partial), relative)
        self.discard(entry)

    def new_waiting_folder(self) -> str:
        """Make a folder in which whole files can wait for their paths."""
        os.mkdir(place := f"{self._staging}/{_WHOLE}{next(self._numbers)}")
        return place

    def adopt_folder(self, place: str, relative: str, mtime: int) -> bool:
        """Make a waiting folder the folder `relative`, with all its files at once. Gives whether that could be done.

        It cannot if that exists, or would be in a folder of the user's, whose group and permissions it must inherit.
        """
        if not relative or not (lacking := self._lacking_folders(f"{relative}/.", set())):
            return False
        if (outer := lacking[0].rpartition("/")[0]) and outer not in self._made:
            return False
        with self._keeping_time(relative, lacking, mtime):
            self._make(lacking[:-1])
            with dir_fd_and_name(f"{self.root}/{relative}") as (folder, name):
                os.rename(place, name, dst_dir_fd=folder)  # Fails if anything but an empty folder has appeared.
        self._folders.add(relative)
        self._made.add(relative)
        return True

    @contextlib.contextmanager
    def renaming_beside(self, relative: str, mtime: int, force: bool) -> Iterator[Callable[[str, str], None]]:
        """Make the folder of a path. Gives a function that moves a staged file to a path in that same folder."""

        def rename(source: str, path: str) -> None:
            name = f"{tail}/{path.rpartition('/')[2]}"
            if os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False):
                if not force:
                    raise TpiError(f"{self._shown(path)} appeared during the pull, and was left as it is. Pull again.")
                if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):  # A folder behind it may now be elsewhere.
                    self._folders.clear()
            os.replace(source, name, dst_dir_fd=folder)

        lacking = self._lacking_folders(relative, set())
        with self._keeping_time(relative, lacking, mtime):
            self._make(lacking)
            with dir_fd_and_name(f"{self.root}/{relative}".rpartition("/")[0], _LONGEST_FOLDER) as (folder, tail):
                yield rename


def time_of(entry: FileEntry) -> int:
    return time.time_ns() if (mtime := entry.get("mtime_ns")) is None else mtime


def set_time(file: Path | int, entry: FileEntry) -> None:
    if (mtime := entry.get("mtime_ns")) is not None:
        try:  # noqa: SIM105
            os.utime(file, ns=(time.time_ns(), mtime))
        except PermissionError:  # Some network file systems refuse.
            pass


@contextlib.contextmanager
def noting_a_bad_name(path: str, misfits: dict[str, str]) -> Iterator[None]:
    """If the file system refuses a name meanwhile, put this path in `misfits`, with the reason."""
    try:
        yield
    except OSError as error:
        if error.errno not in BAD_NAME:
            raise
        misfits[path] = str(error.strerror)
