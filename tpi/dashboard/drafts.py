"""The files of a job that has not been created yet. They wait in a private folder, while their page is open.

Files that hold credentials stay in memory, and the folder has an empty file in the place of each.
"""

import contextlib
import io
import os
import secrets
import stat
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tpi import text
from tpi.dashboard.lines import safe
from tpi.errors import BadInput, NotFound
from tpi.files import is_inside, remove_tree
from tpi.jobs.credential_files import MOST_BYTES as MOST_SECRET_BYTES
from tpi.node.jobs import credentials
from tpi.node.jobs.job_secrets import SecretFile
from tpi.spec.job import JobSpec, load_job

MOST_BYTES, MOST_FILES = 1 << 30, 10_000
LIMIT = f"at most {text.size(MOST_BYTES)} and {MOST_FILES:,} files"
TOO_MUCH = f"An upload has {LIMIT}. For more, use `tpi job push`, or put data in storage."
_LONGEST_PATH, _LONGEST_NAME = 1000, 255

_open: dict[str, "Draft"] = {}


def find(name: str) -> "Draft":
    if name not in _open:
        raise NotFound("This page has expired. Reload it.")
    return _open[name]


def discard_all() -> None:
    for draft in list(_open.values()):
        draft.discard()


def check_path(path: str) -> str:
    """`path` itself, if a browser may upload a file there."""
    names = path.encode(errors="replace").split(b"/")
    if (
        not is_inside(path)
        or safe(path) != path
        or "\n" in path
        or len(path) > _LONGEST_PATH
        or max(map(len, names)) > _LONGEST_NAME
    ):
        raise BadInput(f"{path[:100]!r} is not a file's path inside the job's folder, such as src/train.py.")
    return path


class Draft:
    """The files that one page has uploaded or edited."""

    def __init__(self) -> None:
        self.name, self._root = secrets.token_hex(16), Path(tempfile.mkdtemp(prefix="tpi-draft-"))
        self.folder = self._root / "files"
        self.folder.mkdir()
        self.sizes: dict[str, int] = {}
        self.detector = credentials.Detector()
        self.secret_files: dict[str, SecretFile] = {}
        self._arriving = 0  # The bytes of uploads that are under way.
        self._lock = threading.Lock()
        _open[self.name] = self

    def discard(self) -> None:
        """Remove its files now, or if it is in use, after that."""
        _open.pop(self.name, None)
        if not self._lock.locked():
            self.secret_files.clear()
            remove_tree(self._root)

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep its files meanwhile, so that a push goes on though its page has been closed."""
        try:
            with self._lock:
                find(self.name)
                yield
        finally:
            if self.name not in _open:
                self.discard()

    def require_room(self, path: str, size: int) -> None:
        others = sum(self.sizes.values()) - self.sizes.get(path, 0) + self._arriving
        if others + size > MOST_BYTES or (path not in self.sizes and len(self.sizes) >= MOST_FILES):
            raise BadInput(TOO_MUCH)

    @contextlib.contextmanager
    def adding(self, path: str, size: int, modified_ms: int | None = None) -> Iterator[IO[bytes]]:
        """Give a file to write an upload to. It joins the draft only if it is whole.

        One that starts with #! can be run, since a browser tells no modes.
        """
        self.require_room(check_path(path), size)
        self._arriving += size
        try:
            with tempfile.NamedTemporaryFile(dir=self._root) as file:
                memory = io.BytesIO()
                first: IO[bytes] = memory if size <= credentials.LARGEST else file
                yield first
                if first.tell() != size:
                    raise BadInput(f"{path} did not arrive whole. Upload it again.")
                is_secret = first is memory and self.detector.matches(path, size, memory.getvalue)
                if not is_secret:
                    file.write(memory.getvalue())
                elif size + sum(len(each.content) for each in self.secret_files.values()) > MOST_SECRET_BYTES:
                    raise BadInput(
                        f"{path}: the files that hold credentials have more than {text.size(MOST_SECRET_BYTES)}."
                    )
                file.seek(0)
                os.chmod(file.name, 0o755 if file.read(2) == b"#!" else 0o644)
                if modified_ms is not None:
                    os.utime(file.name, ns=(modified_ms * 1_000_000,) * 2)
                place(Path(file.name), self.folder, path)
                self.sizes[path] = size
                self.secret_files.pop(path, None)
                if is_secret:
                    content = memory.getvalue()
                    self.secret_files[path] = SecretFile(
                        content, content.startswith(b"#!"), os.stat(file.name).st_mtime_ns
                    )
        finally:
            self._arriving -= size

    def write(self, path: str, content: bytes) -> None:
        with self.adding(path, len(content)) as file:
            file.write(content)

    def load_job(self, file: Path) -> JobSpec:
        """Read a job file. An error names it as its user knows it, without the draft's folder."""
        try:
            return load_job(file)
        except BadInput as error:
            raise BadInput(str(error).replace(f"{self.folder}/", "")) from None

    def remove(self, path: str) -> None:
        self.secret_files.pop(path, None)
        if self.sizes.pop(path, None) is not None:
            remove(self.folder, path)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder on the same disk, so that files can be linked into it."""
        folder = Path(tempfile.mkdtemp(dir=self._root))
        try:
            yield folder
        finally:
            remove_tree(folder)


def _joined(folder: Path, path: str) -> Path:
    """`folder / path`, unless the way there leads out of the folder or through a symlink."""
    if not is_inside(path):
        raise BadInput(f"{path!r} is not in the job's folder.")
    for parent in reversed(Path(path).parents[:-1]):
        if os.path.lexists(folder / parent) and not stat.S_ISDIR((folder / parent).lstat().st_mode):
            raise BadInput(f"{path}: {parent} is a file or a symlink, and not a folder.")
    return folder / path


def place(file: Path, folder: Path, path: str) -> None:
    """Link `file` in at `path`, following no symlink. It can be run if the file that it replaces could."""
    if (target := _joined(folder, path)).is_dir() and not target.is_symlink():
        raise BadInput(f"{path} is a folder.")
    if not target.is_symlink() and target.exists() and target.stat().st_mode & stat.S_IXUSR:
        file.chmod(0o755)
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    os.link(file, target)


def remove(folder: Path, path: str) -> None:
    """Remove a file, and the folders that this leaves empty."""
    _joined(folder, path).unlink(missing_ok=True)
    for parent in Path(path).parents[:-1]:
        if not (folder / parent).is_dir() or any((folder / parent).iterdir()):
            break
        (folder / parent).rmdir()
