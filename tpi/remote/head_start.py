"""Starting the cluster's end of a push or a pull while this end is still loading, which takes about as long.

Which cluster it is for is known only late, so the guess is the last push's. It is tried only over a connection
that is still open, and is sent nothing unless this process turns out to need that very command.
"""

import atexit
import contextlib
import os
import subprocess
import tempfile
from pathlib import Path
from typing import IO, NamedTuple

from tpi import paths

_NEVER_CONNECT = ("-oControlMaster=no", "-oProxyCommand=false")


class Started(NamedTuple):
    """A running command, with our ends of the pipes to it."""

    process: subprocess.Popen[bytes]
    stdin: int
    stdout: int
    stderr: IO[bytes]


_ahead: dict[tuple[str, ...], Started] = {}


def _last_push() -> Path:
    return paths.home() / "ssh" / "last-push"


def guess(verb: str) -> None:
    """Start the command of the last push, with this verb in place of its own."""
    with contextlib.suppress(OSError):
        line = os.fsdecode(_last_push().read_bytes()).removesuffix("push") + verb
        program, *arguments = command = line.split("\0")
        if program == "ssh":
            _ahead[tuple(command)] = _start([program, *_NEVER_CONNECT, *arguments])
            atexit.register(_drop_guess)


def remember(command: list[str]) -> None:
    """Make this the next guess."""
    with contextlib.suppress(OSError):
        draft = _last_push().with_suffix(f".{os.getpid()}")  # `tpi.files` would delay the guess by its imports.
        draft.write_bytes(os.fsencode("\0".join(command)))
        draft.replace(_last_push())


def start(command: list[str]) -> Started:
    """Start a command, unless it is the one that was guessed and is running already."""
    if (ahead := _ahead.get(tuple(command))) and ahead.process.poll() is None:
        return _ahead.pop(tuple(command))
    return _start(command)


def _start(command: list[str]) -> Started:
    # A file, not a pipe: the shared connection outlives this process, and would hold a pipe open.
    stderr = tempfile.TemporaryFile()  # noqa: SIM115
    (stdin, ours_out), (ours_in, stdout) = os.pipe(), os.pipe()
    try:
        return Started(subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr), ours_out, ours_in, stderr)
    finally:
        os.close(stdin)
        os.close(stdout)


def _drop_guess() -> None:
    while _ahead:
        unused = _ahead.popitem()[1]
        unused.process.kill()
        unused.process.wait()
        unused.stderr.close()
