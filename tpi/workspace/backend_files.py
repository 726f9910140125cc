"""The files of a backend that is a folder or a bucket. Reading them takes no engine, and shows their locks."""

import os
from pathlib import Path
from typing import Protocol

from tpi.workspace import backend, s3_backend
from tpi.workspace.folder import Workspace


class Store(Protocol):
    """A backend's files. Paths start at its .pulumi."""

    def names(self, folder: str) -> list[str]:
        """Of the files and folders in it."""

    def read(self, path: str) -> bytes | None: ...

    def write(self, path: str, content: bytes) -> None: ...

    def remove(self, path: str) -> None: ...


class Folder:
    """A `Store` on this machine."""

    def __init__(self, root: Path) -> None:
        self._root = root / ".pulumi"

    def names(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(self._root / folder))
        except FileNotFoundError:
            return []

    def read(self, path: str) -> bytes | None:
        try:
            return (self._root / path).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, path: str, content: bytes) -> None:
        (self._root / path).parent.mkdir(parents=True, exist_ok=True)
        (self._root / path).write_bytes(content)

    def remove(self, path: str) -> None:
        (self._root / path).unlink(missing_ok=True)


def open_store(workspace: Workspace, url: str) -> Store | None:
    """The files of the backend at `url`. None for a backend that only the engine can open."""
    if folder := backend.folder_of(workspace, url):
        return Folder(folder)
    return s3_backend.open_bucket(url)
