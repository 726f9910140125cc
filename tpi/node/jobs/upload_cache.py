"""A user's upload cache, which holds files by their SHA-256, and the manifests that list a snapshot's files.

A manifest has a line of JSON for each entry, parents first:
`[path, "d"]`, `[path, "l", target]`, and `[path, "f" or "x", size, sha256]`, where "x" is executable.
Each ends with its modification time in nanoseconds, unless an earlier release pushed it.
"""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from tpi.errors import TpiError
from tpi.files import DAMAGED, is_inside, locked, remove_tree, up_to_now
from tpi.formats import layout
from tpi.formats.wire import Message, Wire

FOLDER, LINK, FILE, PROGRAM = "d", "l", "f", "x"

_WITHOUT_TIME = {FOLDER: 2, LINK: 3, FILE: 4, PROGRAM: 4}  # The length of an entry.
_DIGEST = re.compile(r"[0-9a-f]{64}")
_AT_ONCE = 1 << 16  # Bytes of a manifest.


def receive_manifest(wire: Wire, path: Path) -> Message:
    """Gives the message that ends it.

    The times come apart from the lines, with the first of those, so a cluster that knows none can pass over them.
    """
    message, data = wire.receive()
    mtimes = iter(up_to_now(message["mtimes"])) if "mtimes" in message else None
    with path.open("wb") as file:
        while data:
            if mtimes:
                lines = zip(data.splitlines(), mtimes, strict=False)
                data = b"".join(b"%b, %d]\n" % (line[:-1], mtime) for line, mtime in lines)
            file.write(data)
            message, data = wire.receive()
    return message


def mtime_of(entry: list[Any]) -> int | None:
    return int(entry[-1]) if len(entry) > _WITHOUT_TIME[entry[1]] else None


def read_manifest(path: Path) -> Iterator[list[Any]]:
    with path.open("rb") as file:
        while lines := file.readlines(_AT_ONCE):
            try:
                entries = json.loads(b"[%b]" % b",".join(lines))  # Several times quicker than line by line.
                if len(entries) != len(lines):
                    raise ValueError
                invalid = next(filter(_is_invalid, entries), None)
            except DAMAGED:
                raise TpiError(f"The list of the job's files is damaged: {path}. Push it again.") from None
            if invalid:
                raise TpiError(f"The upload lists an invalid entry: {invalid[0]!r}.")
            yield from entries


def _is_invalid(entry: list[Any]) -> bool:
    if entry[1] in (FILE, PROGRAM):
        return not (is_inside(entry[0]) and entry[2] >= 0 and _DIGEST.fullmatch(entry[3]))
    return not (is_inside(entry[0]) and (entry[1] == FOLDER or (entry[1] == LINK and isinstance(entry[2], str))))


def contents(manifest: Path) -> Iterator[tuple[str, int, str]]:
    """The path, size and digest of each file."""
    return ((entry[0], entry[2], entry[3]) for entry in read_manifest(manifest) if entry[1] in (FILE, PROGRAM))


class Survey(NamedTuple):
    lacking: list[tuple[int, int, str]]  # The line number, size and digest of each content that has to be sent.
    size: int  # Of all files.
    has_sought: bool


class Cache:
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

    def survey(self, manifest: Path, sought: str) -> Survey:
        """In one pass, since reading the manifest is a good part of a warm push."""
        lacking, seen, size, is_listed = [], set(), 0, False
        for number, entry in enumerate(read_manifest(manifest)):
            is_listed = is_listed or entry[0] == sought
            if entry[1] in (FILE, PROGRAM):
                size += entry[2]
                if entry[3] not in seen and not self.has(entry[2], entry[3]):
                    seen.add(entry[3])
                    lacking.append((number, entry[2], entry[3]))
        return Survey(lacking, size, is_listed)

    def receive(self, wire: Wire, size: int, digest: str, staging: Path) -> bool:
        """Store the next file on the wire, unless it is not what the manifest promised."""
        temporary, actual = f"{staging}/incoming", hashlib.sha256()
        with open(temporary, "wb") as file:
            more = True
            while more:
                message, data = wire.receive()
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

    def check_out(self, manifest: Path, target: Path) -> None:
        """Make a working folder. Files are copies, not hard links, because jobs edit them in place."""
        partial = target.with_name(target.name + ".partial")
        remove_tree(partial)
        partial.mkdir()
        folders, links, now = [], [], time.time_ns()
        for entry in read_manifest(manifest):
            path, kind, mtime = entry[0], entry[1], mtime_of(entry)
            destination, times = f"{partial}/{path}", (now, now if mtime is None else mtime)
            if kind == FOLDER:
                os.mkdir(destination)
                folders.append((destination, times))
            elif kind == LINK:
                links.append((entry[2], destination, times))
            elif not _copy(self.path(entry[3]), destination, entry[2], 0o755 if kind == PROGRAM else 0o644, times):
                raise TpiError(f"the cluster's copy of {path} is missing or damaged. Push again")
        for says, destination, times in links:  # After the files, so that nothing is written through one.
            os.symlink(says, destination)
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
