"""The state of many files at once."""

import shlex
from typing import NamedTuple

from pyinfra.api import FactBase

from tpi.deploys import assets


class FileState(NamedTuple):
    stat: str | None  # The line that pyinfra's `File`, `Directory` and `Link` parse. None if nothing is there.
    sha1: str | None


class FileStates(FactBase[dict[str, FileState]]):
    """What pyinfra's `File` and `Sha1File` would find for each path, in one round trip. Empty if that fails."""

    @staticmethod
    def default() -> dict[str, FileState]:
        return {}

    def command(self, paths: list[str], hashed: list[str]) -> str:
        self._paths = paths
        return assets.shell("connector/file-states.sh", PATHS=shlex.join(paths), HASHED=shlex.join(hashed))

    def process(self, output: list[str]) -> dict[str, FileState]:
        stats, digests = {}, {}
        for line in output:
            if "\t" in line:
                path, _, stat = line.partition("\t")
                stats[path] = stat
            else:
                digest, _, path = line.partition("  ")
                digests[path] = digest
        return {path: FileState(stats.get(path), digests.get(path)) for path in self._paths}
