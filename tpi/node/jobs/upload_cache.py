"""A user's upload cache, which holds the contents of pushed files by their SHA-256."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from tpi.errors import TpiError
from tpi.files import clamp_mtimes, locked, remove_tree
from tpi.formats import layout, manifest
from tpi.formats.job_verbs import Chunk, ManifestPart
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


class Survey(NamedTuple):
    """How a manifest compares with the cache."""

    lacking: list[tuple[int, int, str]]  # The line number, size and digest of each content that has to be sent.
    size: int  # Of all files.
    has_sought: bool  # Whether it lists the path that was sought.


class Cache:
    """One user's folder of `uploads/`."""

    def __init__(self, user: str) -> None:
        self.folder = layout.UPLOADS / user
        self._prefix = f"{self.folder}/"
        self.lock, self.staging, self.images = self.folder / "lock", self.folder / "staging", self.folder / "images"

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
                    lacking.append((number, entry.size, entry.digest))
        return Survey(lacking, size, is_listed)

    def receive(self, wire: Wire, size: int, digest: str, staging: Path) -> bool:
        """Store the next file on the wire, unless it is not what the manifest promised."""
        temporary, actual = f"{staging}/incoming", hashlib.sha256()
        with open(temporary, "wb") as file:
            more = True
            while more:
                message, data = wire.read(Chunk)
                actual.update(data)
                file.write(data)
                more = message.get("more", False)
            if file.tell() != size or actual.hexdigest() != digest:
                return False
        target = self.path(digest)
        try:
            os.replace(temporary, target)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.replace(temporary, target)
        return True

    def new_staging(self) -> Path:
        """An empty folder on the same volume as the cache and the records."""
        folder = self.staging / os.urandom(8).hex()
        folder.mkdir(parents=True)
        return folder

    def check_out(self, manifest_file: Path, target: Path) -> None:
        """Make a working folder. Files are copies, not hard links, because jobs edit them in place."""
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
