"""Looking up a few of a push's files, without parsing the list of them all."""

import functools
import json
import posixpath
from collections.abc import Collection
from pathlib import Path

from tpi import text
from tpi.errors import BadInput
from tpi.files import is_inside
from tpi.formats import manifest
from tpi.node.jobs.upload_cache import Cache

_LARGEST = 32 << 20


class Uncertain(Exception):
    """What the job would do cannot be told from here."""


class PushedFiles:
    """`others` are the paths at which the job finds more than the manifest has, such as credential files and inputs."""

    def __init__(self, manifest_file: Path, cache: Cache, others: Collection[str]) -> None:
        self.manifest_file, self.cache, self._others = manifest_file, cache, others
        self.consulted: dict[str, str] = {}  # The `fingerprint` of each path on which a check has depended.

    def fingerprint(self, path: str) -> str:
        """A file's digest, or else the kind of entry, which is empty for none."""
        start = self._lines.find(b"\n[%b," % json.dumps(path).encode())
        if start < 0:
            return ""
        row = json.loads(self._lines[start : self._lines.index(b"\n", start + 1)])
        return str(row[3] if row[1] in (manifest.FILE, manifest.PROGRAM) else row[1])

    def is_folder(self, path: str) -> bool:
        if path == ".":
            return True
        self.consulted[path] = self.fingerprint(path)
        return self.consulted[path] == manifest.FOLDER

    def read(self, path: str) -> bytes | None:
        """A file's content, or None if the job will certainly not find one there."""
        path = posixpath.normpath(path)
        if not is_inside(path) or path.startswith("~"):
            raise Uncertain
        found = self.consulted[path] = self.fingerprint(path)
        if len(found) > 1:
            file = Path(self.cache.path(found))
            if file.stat().st_size > _LARGEST:
                raise Uncertain
            return file.read_bytes()
        if found or any(f"{path}/".startswith(f"{other}/") for other in (*self._others, *self._links)):
            raise Uncertain
        return None

    def require(self, path: str, place: str) -> bytes:
        if (content := self.read(path)) is not None:
            return content
        path = posixpath.normpath(path)
        name = posixpath.basename(path)
        files = (entry.path for entry in manifest.read(self.manifest_file) if entry.is_file)
        alike = [file for file in files if posixpath.splitext(file)[1] == posixpath.splitext(name)[1]][:1000]
        advice = text.suggest(path, alike) or " Is it left out by `ignore` or `gitignore`?"
        raise BadInput(f"{place}: {text.path(path)} is not among the pushed files.{advice}")

    @functools.cached_property
    def _lines(self) -> bytes:
        return b"\n%b" % self.manifest_file.read_bytes()

    @functools.cached_property
    def _links(self) -> list[str]:
        """They may lead anywhere."""
        return [entry.path for entry in manifest.read(self.manifest_file) if entry.kind == manifest.LINK]
