"""Receiving the contents that a user's cache lacks. None gets its name there before it has matched its SHA-256.

A large file arrives in `partial/DIGEST.RANDOM`, which stays if the push is cut off. Such a file only ever grows, and
only by the push that has it locked, so another push can go on from it at any time.
"""

import contextlib
import fcntl
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from tpi.errors import TpiError
from tpi.files import CHUNK
from tpi.formats.job_verbs import Contents
from tpi.formats.wire import Wire
from tpi.node.jobs.upload_cache import Cache, Lacking

_MOST_RESUMED = 100  # Each takes a descriptor.


class _Begun(NamedTuple):
    """What an earlier push has sent of a file. It is kept open, since that push may yet rename it."""

    path: Path
    file: IO[bytes]
    size: int


class Receiver:
    """Receives one push's contents, in the order of `lacking`."""

    def __init__(self, cache: Cache, lacking: list[Lacking], staging: Path) -> None:
        self._cache, self._lacking, self._staging = cache, lacking, staging
        self._begun: dict[int, _Begun] = {}

    @contextlib.contextmanager
    def resuming(self) -> Iterator[list[tuple[int, int]]]:
        """Gives the line of each file of which a part is here, with the size of that part."""
        longest = {path.stem: path for _, path in sorted(_with_sizes(self._cache.partial))}
        with contextlib.ExitStack() as stack:
            for line, size, digest in self._lacking if longest else ():
                if digest in longest and len(self._begun) < _MOST_RESUMED:
                    with contextlib.suppress(FileNotFoundError):  # Another push has just taken it.
                        file = stack.enter_context(longest[digest].open("r+b", buffering=0))
                        if 0 < (held := os.fstat(file.fileno()).st_size) <= size:
                            self._begun[line] = _Begun(longest[digest], file, held)
            yield [(line, begun.size) for line, begun in self._begun.items()]

    def receive(self, wire: Wire) -> list[int]:
        """Store all that comes. Gives the lines of the files that were not what the manifest promised."""
        changed, expected = [], iter(self._lacking)
        for first in expected:
            message, data = wire.read(Contents)
            if message.get("more") or message.get("offset"):
                if not self._receive_large(wire, first, message, data):
                    changed.append(first.line)
                continue
            start, view = 0, memoryview(data)
            for number, size in enumerate(message.get("sizes") or [len(data)]):
                if not (file := next(expected, None) if number else first):
                    raise TpiError("The push sent more files than the cluster asked for.")
                content, start = view[start : start + size], start + size
                if len(content) == file.size and hashlib.sha256(content).hexdigest() == file.digest:
                    self._store(content, file.digest)
                else:
                    changed.append(file.line)
        return changed

    def _store(self, content: memoryview, digest: str) -> None:
        """A rename would cost as much again. Until it is whole the file is short, which `Cache.has` notices."""
        try:
            descriptor = os.open(self._cache.path(digest), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        except (FileExistsError, FileNotFoundError):  # It is short or another push has it, or its folder is new.
            (draft := self._staging / "incoming").write_bytes(content)
            self._cache.add(draft, digest)
            return
        try:
            while content:
                content = content[os.write(descriptor, content) :]
        finally:
            os.close(descriptor)

    def _receive_large(self, wire: Wire, wanted: Lacking, message: Contents, data: bytes) -> bool:
        begun = self._begun.get(wanted.line) if message.get("offset") else None
        path, actual = self._cache.partial / f"{wanted.digest}.{os.urandom(4).hex()}", hashlib.sha256()
        path.parent.mkdir(exist_ok=True)
        try:
            is_taken_over = begun is not None and _take_over(begun, path)
            with begun.file if begun and is_taken_over else _new_file(path) as file:
                for piece in _pieces(begun) if begun else ():
                    actual.update(piece)
                    if not is_taken_over:
                        _append(file, piece)
                while True:
                    actual.update(data)
                    _append(file, data)
                    if not message.get("more"):
                        break
                    message, data = wire.read(Contents)
                is_right = file.tell() == wanted.size and actual.hexdigest() == wanted.digest
                if is_right:
                    with contextlib.suppress(FileNotFoundError):  # Another push has ended first, and removed it.
                        self._cache.add(path, wanted.digest)
        except OSError:  # Such as a full disk. A client that has gone is an EOFError.
            path.unlink(missing_ok=True)
            raise
        # The other parts are now either of no use, or under suspicion.
        for part in path.parent.glob(f"{wanted.digest}.*") if is_right or begun else [path]:
            part.unlink(missing_ok=True)
        return is_right and self._cache.has(wanted.size, wanted.digest)


def _with_sizes(folder: Path) -> Iterator[tuple[int, Path]]:
    for path in folder.glob("*"):
        with contextlib.suppress(FileNotFoundError):
            yield path.stat().st_size, path


def _take_over(begun: _Begun, path: Path) -> bool:
    """Make a part this push's own. After a dropped connection, its last push may wait for minutes with the lock."""
    try:
        fcntl.flock(begun.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(begun.file.fileno()).st_size != begun.size:
            return False
        begun.path.rename(path)
    except (BlockingIOError, FileNotFoundError):
        return False
    return True


@contextlib.contextmanager
def _new_file(path: Path) -> Iterator[IO[bytes]]:
    with path.open("xb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def _pieces(begun: _Begun) -> Iterator[bytes]:
    while piece := begun.file.read(min(CHUNK, begun.size - begun.file.tell())):
        yield piece


def _append(file: IO[bytes], data: bytes) -> None:
    """Nothing is buffered, so that a push that hangs has written all that it got."""
    while data:
        data = data[file.write(data) :]
