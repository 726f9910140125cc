"""Finding a folder's repository, and asking git about it in a way that can neither fail nor stall a push."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path
from typing import NamedTuple

PATIENCE = 2.0  # Seconds that a push waits for one answer.

# A hook or an alias sets these for its own repository, which need not be the project's.
_OF_ANOTHER = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_PREFIX")
_ONLY_LOOK = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_TERMINAL_PROMPT": "0"}


class Repository(NamedTuple):
    top: Path  # Of the working tree.
    own: Path  # Has its HEAD and its index.
    common: Path  # Has the objects and the refs. It differs from `own` for a linked worktree.


def read(file: Path) -> str:
    """A small file's text, or '' if there is no such file."""
    try:
        return os.fsdecode(file.read_bytes()).rstrip("\r\n") if file.is_file() else ""
    except OSError:
        return ""


def at(top: Path) -> Repository | None:
    """The repository whose working tree begins at this very folder. No git runs for this."""
    try:
        named = read(top / ".git").removeprefix("gitdir: ") or ".git"
        own = Path(os.path.realpath(top / named))
        common = Path(os.path.realpath(own / read(own / "commondir")))
    except ValueError:  # The file is not git's, and has a NUL.
        return None
    return Repository(top, own, common) if os.path.isfile(own / "HEAD") and os.path.isdir(common / "objects") else None


def around(folder: Path) -> Repository | None:
    """The repository that a folder is in."""
    return next((at(top) for top in (folder, *folder.parents) if os.path.lexists(top / ".git")), None)


class Question:
    """A git command, which runs while the caller does something else."""

    def __init__(self, folder: Path, *arguments: str) -> None:
        self.timed_out = False
        self._process: subprocess.Popen[bytes] | None = None
        with contextlib.suppress(OSError):  # There is no git.
            self._process = subprocess.Popen(
                ["git", "-C", folder, "-c", "core.fsmonitor=", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env={name: value for name, value in os.environ.items() if name not in _OF_ANOTHER} | _ONLY_LOOK,
                start_new_session=True,
            )

    def answer(self) -> str | None:
        """What it printed, or None if it failed or takes too long."""
        if not self._process:
            return None
        try:
            printed = self._process.communicate(timeout=PATIENCE)[0]
            return None if self._process.returncode else os.fsdecode(printed).rstrip("\n")
        except subprocess.TimeoutExpired:
            self.timed_out = True
            return None
        finally:
            self.drop()

    def drop(self) -> None:
        """End it, with whatever it has started."""
        if self._process and self._process.returncode is None:
            with self._process, contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)


def ask(folder: Path, *arguments: str) -> str | None:
    return Question(folder, *arguments).answer()


def settings(file: Path) -> list[tuple[str, str]]:
    """The keys and values of a file in git's configuration format."""
    listed = ask(Path("/"), "config", "--file", str(file), "--list", "-z") or ""
    entries = (entry.partition("\n") for entry in listed.split("\0") if entry)
    return [(key, value if has_value else "true") for key, has_value, value in entries]
