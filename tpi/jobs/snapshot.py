"""A project's manifest: each file's SHA-256, worked out again only for files that have changed.

The manifest and the index of known hashes are streamed from and to disk, so memory holds only each entry's time.
"""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from json.encoder import encode_basestring_ascii as _quoted
from pathlib import Path
from typing import IO

from tpi import paths
from tpi.files import CHUNK, hash_file
from tpi.formats import parsing
from tpi.formats.manifest import FILE, FOLDER, LINK, PROGRAM, Entry
from tpi.formats.parsing import Damaged
from tpi.jobs.credential_files import CredentialCollector
from tpi.jobs.walk import Walk, read_start, unreadable
from tpi.node.jobs import credentials

# A file that changed this recently could change again within the same tick of its file system's clock.
_SETTLED_NS = 2_000_000_000
_DIGEST_TO_END = re.compile(r'"[0-9a-f]{64}"\]\n')


def index_file(root: Path) -> Path:
    """Where the hashes of a project's last push are kept."""
    return paths.state("hashes") / f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:16]}.v2"


class _Index:
    """The last push's entries, to be asked for in the order of the walk, which is the order they are in.

    A line is a file's stamp, a tab, and its line of the manifest. The stamp ends with the rules by which the file
    was found to hold no credentials.
    """

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self._line = lines, next(lines, "")

    def take(self, path: str, start: str) -> str | None:
        """The line that starts so, if there is a whole one. Only those around a changed file are ever parsed."""
        while self._line and not self._line.startswith(start) and self._is_before(path):
            self._line = next(self._lines, "")
        if not self._line.startswith(start):
            return None
        line, self._line = self._line, next(self._lines, "")
        return line if _DIGEST_TO_END.fullmatch(line, len(start)) else None

    def _is_before(self, path: str) -> bool:
        try:
            indexed = parsing.loads(tuple[str, str, int, str], self._line.partition("\t")[2])[0]
        except Damaged:  # The index is only a cache, so the line is passed over.
            return True
        return indexed.split("/") < path.split("/")


def write_manifest(
    walk: Walk, manifest: IO[bytes], on_hashed: Callable[[int], None], withheld: CredentialCollector
) -> list[int]:
    """Write the manifest, and give each entry's modification time. Credential files go to `withheld`, unhashed."""
    mtimes = _scan(walk, manifest, on_hashed, withheld)
    if withheld.linked - withheld.files.keys():  # The walk had passed a file when a link showed what it is.
        manifest.seek(0)
        manifest.truncate()
        mtimes = _scan(walk, manifest, on_hashed, withheld)
    return mtimes


def _scan(
    walk: Walk, manifest: IO[bytes], on_hashed: Callable[[int], None], withheld: CredentialCollector
) -> list[int]:
    path, settled, mtimes = index_file(walk.root), time.time_ns() - _SETTLED_NS, []
    with contextlib.ExitStack() as stack:
        index = _Index(stack.enter_context(path.open(errors="replace")) if path.exists() else iter(()))
        draft = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=path.parent))) / "index"
        new_index = stack.enter_context(draft.open("w"))
        for name, found in walk:
            if stat.S_ISREG(found.st_mode):
                stamp = f"{found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino} {withheld.fingerprint}\t"
                line = None if withheld.expects(name) else index.take(name, stamp + _start(name, found, found.st_size))
                if not line:
                    if not (hashed := _hash(walk.places.of(name), name, found.st_size, on_hashed, withheld)):
                        continue
                    line = f'{stamp}{_start(name, found, hashed[0])}"{hashed[1]}"]\n'
                if found.st_mtime_ns < settled and found.st_ctime_ns < settled:
                    new_index.write(line)
                manifest.write(line[len(stamp) :].encode())
            elif stat.S_ISLNK(found.st_mode):
                withheld.follow(name)
                manifest.write(Entry(name, LINK, target=walk.link_target(name)).to_line().encode())
            else:
                manifest.write(Entry(name, FOLDER).to_line().encode())
            mtimes.append(found.st_mtime_ns)
        new_index.close()
        draft.replace(path)
    return mtimes


def _hash(
    place: str, name: str, size: int, on_hashed: Callable[[int], None], withheld: CredentialCollector
) -> tuple[int, str] | None:
    """A file's size and digest, or None if it has gone or is a credential file."""
    is_secret = withheld.matches_by_name(name, size)
    if is_secret and withheld.takes(name, size):
        return None
    if size <= CHUNK:  # As all are whose content decides.
        if (content := read_start(place, size + 1)) is None:
            return None
        if is_secret is None and credentials.holds_a_key(name, content) and withheld.takes(name, size):
            return None
        if len(content) <= size:
            on_hashed(len(content))
            return len(content), hashlib.sha256(content).hexdigest()
    if is_secret is None and withheld.takes(name, size):  # It has grown meanwhile.
        return None
    try:
        return hash_file(place, on_hashed)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise unreadable(error) from None


def _start(name: str, found: os.stat_result, size: int) -> str:
    """A file's line of the manifest, up to its digest."""
    kind = PROGRAM if found.st_mode & stat.S_IXUSR else FILE
    return f'[{_quoted(name)}, "{kind}", {size}, '
