"""Making a job's working folder while Slurm decides, which takes it up to a second even on an idle cluster.

The push leaves a process on the login node that copies into the job's `early/`. The runner takes the copy only while
that process lives, so never one that a power cut has left short. A job that has to wait gets no copy until it starts.
"""

import contextlib
import fcntl
import logging
import os
import time
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import remove_tree
from tpi.node.jobs.records import Attempt, Record
from tpi.node.jobs.upload_cache import Cache

log = logging.getLogger(__name__)

PATIENCE = 4.0  # Seconds for the job to begin, and then for its runner to take the copy.
_POLL = 0.01


class _Unwanted(Exception):
    """The job has not begun in time, or has no use for the copy."""


def _folder(record: Record) -> Path:
    return record.folder / "early"


def start(record: Record) -> None:
    """Begin the copy in a process of its own, which holds up no SSH session."""
    try:
        if os.fork():
            return
    except OSError as error:
        log.info("The files of %s are not copied ahead: %s", record.id, error)
        return
    try:
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for descriptor in range(3):
            os.dup2(nowhere, descriptor)
        offer(record)
    finally:
        os._exit(0)


def offer(record: Record) -> None:
    """Make the copy, and keep it until the runner has taken it or is not to be expected."""
    folder, deadline = _folder(record), time.monotonic() + PATIENCE

    def require_wanted() -> None:
        nonlocal deadline
        if time.monotonic() > deadline:
            if record.work.exists() or not Attempt(record, 1).workers.exists():
                raise _Unwanted
            deadline += PATIENCE

    try:
        folder.mkdir()
    except OSError:  # Another push of this id is at it, or the job has been deleted.
        return
    try:
        with (folder / "lock").open("wb") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)  # Unlike flock, this holds between an NFS server and its clients.
            Cache(record.user).check_out(record.manifest, folder / "work", require_wanted)
            deadline = max(deadline, time.monotonic() + PATIENCE / 4)
            while time.monotonic() < deadline and not {"work", "cancel.json"} & set(os.listdir(record.folder)):
                time.sleep(5 * _POLL)
            with contextlib.suppress(FileNotFoundError):  # In one step, so that the runner gets all of it or none.
                (folder / "work").rename(folder / "unwanted")
    except (_Unwanted, TpiError, OSError) as error:  # The runner makes its own, and reports what is wrong.
        log.debug("The files of %s were not copied ahead: %r", record.id, error)
    with contextlib.suppress(OSError):  # `gc` removes what stays.
        remove_tree(folder)


def take(record: Record, target: Path) -> bool:
    """Wait for the copy, if one is being made, and move it to `target`. Gives whether there was one."""
    folder = _folder(record)
    with contextlib.suppress(OSError):  # There is none, or it has just been given up.
        while _is_offered(folder):
            if "work" in os.listdir(folder):  # Listing makes an NFS client forget that it was absent.
                (folder / "work").rename(target)
                return True
            time.sleep(_POLL)
    return False


def _is_offered(folder: Path) -> bool:
    with (folder / "lock").open("rb") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
    return False
