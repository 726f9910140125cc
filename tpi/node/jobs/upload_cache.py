"""A user's upload cache, which holds the contents of pushed files by their SHA-256."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from tpi.errors import TpiError
from tpi.files import clamp_mtimes, locked, remove_tree
from tpi.formats import layout, manifest
from tpi.formats.job_verbs import ManifestPart
from tpi.formats.wire import Wire


def receive_manifest(wire: Wire, path: Path) -> ManifestPart:
    """Write a push's manifest to `path`, with each line's time added. Gives the message that ends it."""
    message, data = wire.read(ManifestPart)
    mtimes = iter(clamp_mtimes(message["mtimes"])) if "mtimes" in message else None
    with path.open("wb") as file:
        while data:
            if mtimes:
                lines = zip(data.splitlines(), mtimes, strict=False)
                data = b"".join(b"%b, %d]\n" % (line[:-1], mtime) for line, mtime in lines)
            file.write(data)
            message, data = wire.read(ManifestPart)
    return message


def contents(manifest_file: Path) -> Iterator[tuple[str, int, str]]:
    """The path, size and digest of each file of a snapshot."""
    return ((entry.path, entry.size, entry.digest) for entry in manifest.read(manifest_file) if entry.is_file)


class Lacking(NamedTuple):
    """A content that has to be sent."""

    line: int  # The first in the manifest that has it, from 0.
    size: int
    digest: str


class Survey(NamedTuple):
    """How a manifest compares with the cache."""

    lacking: list[Lacking]
    size: int  # Of all files.
    has_sought: bool  # Whether it lists the path that was sought.


class Cache:
    """One user's folder of `uploads/`."""

    def __init__(self, user: str) -> None:
        self.folder = layout.UPLOADS / user
        self._prefix = f"{self.folder}/"
        self.lock, self.staging, self.images = self.folder / "lock", self.folder / "staging", self.folder / "images"
        self.partial = self.folder / "partial"  # What has arrived of large files.

    def in_use(self) -> AbstractContextManager[None]:
        """Keeps contents from being collected until a record lists them."""
        return locked(self.lock, shared=True)

    def path(self, digest: str) -> str:
        return f"{self._prefix}{digest[:2]}/{digest}"

    def has(self, size: int, digest: str) -> bool:
        # Files are not synced one by one, so a power cut can leave one short.
        try:
            return os.stat(self.path(digest)).st_size == size
        except FileNotFoundError:
            return False

    def survey(self, manifest_file: Path, sought: str) -> Survey:
        """Compare a manifest with the cache, in one pass, since reading it is a good part of a warm push."""
        lacking, seen, size, is_listed = [], set(), 0, False
        for number, entry in enumerate(manifest.read(manifest_file)):
            is_listed = is_listed or entry.path == sought
            if entry.is_file:
                size += entry.size
                if entry.digest not in seen and not self.has(entry.size, entry.digest):
                    seen.add(entry.digest)
                    lacking.append(Lacking(number, entry.size, entry.digest))
        return Survey(lacking, size, is_listed)

    def add(self, file: Path, digest: str) -> None:
        """Move in a file that has been checked."""
        (self.folder / digest[:2]).mkdir(exist_ok=True)
        file.replace(self.path(digest))

    def new_staging(self) -> Path:
        """An empty folder on the same volume as the cache and the records."""
        folder = self.staging / os.urandom(8).hex()
        folder.mkdir(parents=True)
        return folder

    def check_out(self, manifest_file: Path, target: Path, check: Callable[[], None] = lambda: None) -> None:
        """Make a working folder. Files are copies, not hard links, because jobs edit them in place.

        `check` is called before each, and can raise to end this.
        """
        partial = target.with_name(target.name + ".partial")
        remove_tree(partial)
        partial.mkdir()
        folders, links, now = [], [], time.time_ns()
        for entry in manifest.read(manifest_file):
            destination, times = f"{partial}/{entry.path}", (now, now if entry.mtime_ns is None else entry.mtime_ns)
            if entry.kind == manifest.FOLDER:
                os.mkdir(destination)
                folders.append((destination, times))
            elif entry.kind == manifest.LINK:
                links.append((entry.target, destination, times))
            else:
                check()
                mode = 0o755 if entry.kind == manifest.PROGRAM else 0o644
                if not _copy(self.path(entry.digest), destination, entry.size, mode, times):
                    raise TpiError(f"the cluster's copy of {entry.path} is missing or damaged. Push again")
        for link, destination, times in links:  # After the files, so that nothing is written through one.
            os.symlink(link, destination)
            os.utime(destination, ns=times, follow_symlinks=False)
        for destination, times in folders:
            os.utime(destination, ns=times)
        partial.rename(target)


def _copy(source: str, destination: str, size: int, mode: int, times: tuple[int, int]) -> bool:
    try:
        reader = os.open(source, os.O_RDONLY)
    except FileNotFoundError:
        return False
    writer = os.open(destination, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    try:
        while size and (sent := os.sendfile(writer, reader, None, min(size, 1 << 30))):
            size -= sent
        os.utime(writer, ns=times)
        return size == 0
    finally:
        os.close(reader)
        os.close(writer)
