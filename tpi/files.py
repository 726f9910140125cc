"""File operations that survive a crash, and trees of any depth. Also runs on the nodes."""

import contextlib
import errno
import fcntl
import functools
import hashlib
import itertools
import json
import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

CHUNK = 1 << 20
_LONGEST_PATH, _LONGEST_ANYWHERE = 4000, 1000  # Bytes. Linux takes 4,095, and macOS 1,023.
_AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_AS_PLACE = getattr(os, "O_PATH", os.O_RDONLY)
_NOT_NAMES = frozenset(("", ".", ".."))


def write_atomic(path: Path, content: str | bytes, *, mode: int = 0o644, durable: bool = True) -> None:
    """Replace `path`, so that a reader sees the old content or the new, never a part."""
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
    if durable:
        sync(path.parent)


def write_if_changed(path: Path, content: str, *, mode: int = 0o644) -> None:
    """Write a file, and make its folders, unless it has this content already. One that cannot be read is replaced."""
    with contextlib.suppress(OSError, UnicodeError):
        if path.read_text(encoding="utf-8") == content:
            return
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(path, content, mode=mode)


def write_json(path: Path, value: object, *, durable: bool = True) -> None:
    write_atomic(path, json.dumps(value) + "\n", durable=durable)


def read_or_empty(path: Path | str) -> str:
    """A file's text, which is empty if it cannot be read. For files that come and go, such as the kernel's."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def read_number(path: Path) -> int | None:
    """The whole number that a file holds, or None if it holds anything else or cannot be read."""
    content = read_or_empty(path).strip()
    return int(content) if content.isdecimal() else None


def sync(path: str | Path) -> None:
    """Have a file or a folder written to its disk."""
    with short_path(path) as short:
        descriptor = os.open(short, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def hash_file(path: str | Path, on_read: Callable[[int], None] | None = None) -> tuple[int, str]:
    """The number of bytes read and their SHA-256."""
    digest, size = hashlib.sha256(), 0
    with (
        dir_fd_and_name(path) as (folder, name),
        open(name, "rb", buffering=0, opener=functools.partial(os.open, dir_fd=folder)) as file,
    ):
        while chunk := file.read(CHUNK):
            digest.update(chunk)
            size += len(chunk)
            if on_read:
                on_read(len(chunk))
    return size, digest.hexdigest()


def clamp_mtimes(mtimes: Sequence[int], *, renew: bool = False) -> list[int]:
    """Fit modification times from another clock to this one: those in the future, or with `renew` all, become now.

    They keep their order. To `make`, a file from the future is newer than a source that is yet to be edited.
    """
    now = time.time_ns()
    moved = sorted({mtime for mtime in mtimes if renew or mtime > now})
    new = {mtime: now + 1000 * rank for rank, mtime in enumerate(moved, 1)}
    return [new.get(mtime, mtime) for mtime in mtimes]


def is_inside(path: str) -> bool:
    """Whether `path`, as text, is relative and stays below the folder that it is joined to."""
    return "\0" not in path and _NOT_NAMES.isdisjoint(path.split("/"))


def parents(path: str) -> Iterator[str]:
    """The folders of a relative path, innermost first, so that a caller can stop at one that it has seen."""
    while path := path.rpartition("/")[0]:
        yield path


@contextlib.contextmanager
def dir_fd_and_name(path: str | Path, longest: int = _LONGEST_ANYWHERE) -> Iterator[tuple[int | None, str]]:
    """A `dir_fd` and a short name for `path`, which may be longer than PATH_MAX."""
    tail, folder = os.fsencode(path), None
    try:
        while len(tail) > longest and (cut := tail.rfind(b"/", 0, longest)) > 0:
            outer, folder, tail = folder, os.open(tail[:cut], _AS_FOLDER, dir_fd=folder), tail[cut + 1 :]
            if outer is not None:
                os.close(outer)
        yield folder, os.fsdecode(tail)
    finally:
        if folder is not None:
            os.close(folder)


@contextlib.contextmanager
def short_path(path: str | Path) -> Iterator[str]:
    """A name for `path` that Linux takes, even if `path` is longer than PATH_MAX."""
    with dir_fd_and_name(path, _LONGEST_PATH) as (folder, tail):
        yield os.fspath(path) if folder is None else f"/proc/self/fd/{folder}/{tail}"


def lstat(path: str | Path) -> os.stat_result:
    """os.lstat, for a path of any length."""
    with dir_fd_and_name(path) as (folder, name):
        return os.lstat(name, dir_fd=folder)


def readlink(path: str | Path) -> str:
    """os.readlink, for a path of any length."""
    with dir_fd_and_name(path) as (folder, name):
        return os.readlink(name, dir_fd=folder)


def permit(path: str | Path, bits: int) -> None:
    """Give the owner back a permission that a `chmod` took."""
    with short_path(path) as short:
        if not stat.S_ISLNK(mode := os.lstat(short).st_mode) and mode & bits != bits:
            os.chmod(short, stat.S_IMODE(mode) | bits)


def make_parents(root: str | Path, path: str, made: set[str]) -> None:
    """Make the folders between `root`, which must exist, and `path`. Those in `made` exist, and it gains the others."""
    for folder in reversed(list(itertools.takewhile(lambda parent: parent not in made, parents(path)))):
        with short_path(f"{root}/{folder}") as short:
            try:
                os.mkdir(short)
            except OSError:
                if not os.path.isdir(short):
                    raise
        made.add(folder)


def walk(
    root: str | Path,
    on_error: Callable[[str, OSError], None] | None = None,
    *,
    enter: Callable[[str], bool] | None = None,
    unlock: bool = False,
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Everything below `root` with its relative path, parents first, at any depth. It follows no symlink.

    Ask an entry for its `stat` before taking the next. `enter` is asked about a folder after that was yielded.
    A folder that cannot be listed goes to `on_error`. With `unlock`, one that its owner closed is opened again.
    """
    left = [""]
    while left:
        folder, inner = left.pop(), []
        with contextlib.ExitStack() as stack:
            try:
                descriptor = _open_to_list(f"{root}/{folder}", unlock)
                stack.callback(os.close, descriptor)
                entries = sorted(os.scandir(descriptor), key=lambda entry: entry.name)
            except OSError as error:
                if on_error and error.errno != errno.ENOENT:
                    on_error(folder, error)
                continue
            for entry in entries:
                path = f"{folder}/{entry.name}" if folder else entry.name
                yield path, entry
                if entry.is_dir(follow_symlinks=False) and (not enter or enter(path)):
                    inner.append(path)
        left += reversed(inner)


def _open_to_list(folder: str, unlock: bool) -> int:
    with short_path(folder) as short:
        try:
            return os.open(f"{short}/.", _AS_FOLDER)  # The dot needs the right to search it too.
        except PermissionError:
            if not unlock or os.lstat(short).st_uid != os.geteuid():
                raise
        permit(short, stat.S_IRUSR | stat.S_IXUSR)
        return os.open(short, _AS_FOLDER)


def remove_tree(folder: Path) -> None:
    """Remove a folder of any depth, even if its owner closed parts of it. All goes that can, before an error is raised.

    It holds one descriptor, follows no symlink, and climbs back only to the folder that it came from.
    """
    errors: list[OSError] = []

    def attempt(action: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T | None:
        try:
            return action(*arguments, **options)
        except OSError as error:
            if error.errno != errno.ENOENT and not errors:
                errors.append(error)
            return None

    try:
        here = os.open(folder.parent, _AS_PLACE)
    except FileNotFoundError:
        return
    levels = [(os.fstat(here), [folder.name])]  # For each folder on the way down, the folders still in it.
    try:
        while (names := levels[-1][1]) or len(levels) > 1:
            if not names:
                levels.pop()
                inner, here = here, os.open("..", _AS_PLACE, dir_fd=here)
                os.close(inner)
                if not os.path.samestat(os.fstat(here), levels[-1][0]):
                    raise OSError(errno.EBUSY, "A part of it was moved during its removal", str(folder))
            elif (below := attempt(_open_to_empty, names[-1], here)) is not None:
                os.close(here)
                here = below
                levels.append((os.fstat(here), []))
                for entry in list(os.scandir(here)):
                    if entry.is_dir(follow_symlinks=False):
                        levels[-1][1].append(entry.name)
                    else:
                        attempt(os.unlink, entry.name, dir_fd=here)
                continue
            attempt(os.rmdir, levels[-1][1].pop(), dir_fd=here)
    except FileNotFoundError:  # Another removal has got ahead of this one.
        pass
    finally:
        os.close(here)
    if errors:
        raise OSError(errors[0].errno, f"{errors[0].strerror} ({errors[0].filename})", str(folder))


def _open_to_empty(name: str, parent: int) -> int:
    is_open = os.access(name, os.R_OK | os.W_OK | os.X_OK, dir_fd=parent, effective_ids=True)
    if not is_open and stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
        os.chmod(name, stat.S_IRWXU, dir_fd=parent)
    return os.open(name, _AS_FOLDER | os.O_NOFOLLOW, dir_fd=parent)


@contextlib.contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
    """Hold a lock that ends with the process. Without `wait`, raises BlockingIOError if it is taken.

    Whoever can read a file can lock it, so root's own are closed to others, who could else hold root up for ever.
    """
    is_root = os.geteuid() == 0
    with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600 if is_root else 0o666)) as file:
        if is_root and (found := os.fstat(file.fileno())).st_uid == 0 and found.st_mode & 0o077:
            os.fchmod(file.fileno(), 0o600)
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        yield


def is_held(lock: Path) -> bool:
    """Whether some process has this file `locked`, and not shared."""
    try:
        with lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:  # Nobody has ever taken it.
        pass
    return False
