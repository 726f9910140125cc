"""Giving a job its own copy of another job's file."""

import contextlib
import os
import shutil
import stat
import subprocess
import time
from pathlib import Path

from tpi import text
from tpi.errors import TpiError
from tpi.files import short_path

_LARGE = 4 << 20  # From here on it pays to start `cp`, which keeps holes, and shares blocks where a file system can.
_SPARE = 16 << 20  # For the records of jobs that are running.
_ORDERED = 100  # The last seconds in which something was written, whose order a copy's `ctime` keeps too.
_CLOCK_TICK = 0.01


def copy(source: str, target: str, found: os.stat_result) -> None:
    """Make a new file that its owner can write, with the times of the source, whose `lstat` is `found`."""
    with short_path(source) as old, short_path(target) as new, open(old, "rb") as reader, open(new, "xb") as writer:
        if found.st_size < _LARGE:
            shutil.copyfileobj(reader, writer)
            writer.flush()
        else:
            command = ["cp", "--reflink=auto", "/dev/stdin", "/dev/stdout"]
            done = subprocess.run(command, stdin=reader, stdout=writer, stderr=subprocess.PIPE, errors="replace")
            if done.returncode:
                raise TpiError(f"{text.path(source)} could not be copied: {done.stderr.rpartition(': ')[2].strip()}")
        os.fchmod(writer.fileno(), found.st_mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR)
        os.utime(writer.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
        os.fsync(writer.fileno())


def set_times(folder: Path, mtimes: dict[str, int]) -> None:
    """Oldest first, since some scripts take the checkpoint with the latest `ctime`, which cannot be set."""
    seconds = set(sorted({mtime // 10**9 for mtime in mtimes.values()})[-_ORDERED:])
    for path, mtime in sorted(mtimes.items(), key=lambda each: each[1]):
        if mtime // 10**9 in seconds:
            seconds.remove(mtime // 10**9)
            time.sleep(_CLOCK_TICK)
        # The job may have made it with sudo, or closed its folder.
        with contextlib.suppress(PermissionError), short_path(f"{folder}/{path}") as place:
            os.utime(place, ns=(os.lstat(place).st_atime_ns, mtime), follow_symlinks=False)


def room_for(found: os.stat_result) -> int:
    """What a file's copy takes, which its holes do not add to."""
    return min(found.st_size, found.st_blocks * 512)


def require_room(size: int, place: Path, what: str) -> None:
    if size and size + _SPARE > (free := shutil.disk_usage(place).free):
        raise TpiError(
            f"{what} needs {text.size(size + _SPARE)} on the cluster, which has {text.size(free)}. "
            "Make room with `tpi job delete` and `tpi job gc --all`."
        )
