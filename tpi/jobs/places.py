"""Where the bytes of a pushed path are, which for a few paths is not in the project's folder."""

import hashlib
import os
from pathlib import Path

from tpi import paths
from tpi.files import parents, write_atomic


class Places:
    """A project's folder, with other files and folders laid over it."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.warnings: list[str] = []
        self._laid: dict[str, str] = {}  # The real place, by the pushed path.
        self._added: dict[str, set[str]] = {}  # Names, by their folder's path.

    def of(self, path: str) -> str:
        if self._laid and (laid := self._laid_over(path)):
            return self._laid[laid] + path[len(laid) :]
        return f"{self.root}/{path}"

    def is_touched(self, folder: str) -> bool:
        """Whether a folder has anything other than what lies at its path in the project. The root is ''."""
        return bool(self._laid) and (folder in self._added or bool(self._laid_over(folder)))

    def names(self, folder: str) -> list[str]:
        """What a folder has, in order. No symlink comes along from outside the project."""
        if not self._laid_over(folder):
            names = os.listdir(self.of(folder))
        else:
            with os.scandir(self.of(folder)) as entries:
                names = [entry.name for entry in entries if not entry.is_symlink()]
        return sorted(self._added[folder].union(names) if folder in self._added else names)

    def lay(self, path: str, place: Path) -> None:
        """Have the job find this file or folder at `path`, if it exists."""
        if os.path.exists(place):
            folder, _, name = path.rpartition("/")
            self._laid[path] = os.path.realpath(place)
            self._added.setdefault(folder, set()).add(name)

    def lay_folder(self, path: str) -> None:
        """Have the job find a folder at `path` that has only what is laid into it."""
        self.lay(path, paths.state("laid", "empty"))

    def lay_text(self, path: str, text: str) -> None:
        """The file is written only when it changes, so that a push need not read it again."""
        file = paths.state("laid") / hashlib.sha256(os.fsencode(self.root / path)).hexdigest()[:16]
        if not file.exists() or file.read_bytes() != os.fsencode(text):
            write_atomic(file, os.fsencode(text), mode=0o600, durable=False)
        self.lay(path, file)

    def _laid_over(self, path: str) -> str | None:
        return next((each for each in (path, *parents(path)) if each in self._laid), None)
