"""The process whose FUSE request the current thread serves."""

import functools
import logging
import os
import re
import signal
import threading

from tpi.files import read_or_empty
from tpi.node import slurm

log = logging.getLogger(__name__)

_EXITING = 4  # The kernel's PF_EXITING.
_FLAGS, _PENDING_SIGNALS = 6, 28  # Fields of /proc/PID/stat, counted from the one after the name.

_current = threading.local()


def set_thread(thread: int) -> None:
    """Record the id of the caller's thread, as a request begins."""
    _current.thread = thread


def thread() -> int:
    """The id of the caller's thread, or 0 if this thread serves no request."""
    return getattr(_current, "thread", 0)


def has_thread(other: int) -> bool:
    """Whether that thread is one of the caller's. One that has ended may have been, and so counts."""
    return os.path.exists(f"/proc/{thread()}/task/{other}") or not os.path.exists(f"/proc/{other}")


def is_dying() -> bool:
    """Whether the caller has been killed or is exiting. It cannot end until it has its answer."""
    if fields := read_or_empty(f"/proc/{thread()}/stat").rpartition(")")[2].split():
        is_killed = int(fields[_PENDING_SIGNALS]) & (1 << (signal.SIGKILL - 1))
        return bool(is_killed or int(fields[_FLAGS]) & _EXITING)
    return False


def spans_nodes() -> bool:
    """Whether its job has several nodes, whose ranks expect to find each other's files after a barrier."""
    if not (job := re.search(r"/job_(\d+)", read_or_empty(f"/proc/{thread()}/cgroup"))):
        return False
    return _spans_nodes(job[1])


@functools.lru_cache(1024)
def _spans_nodes(job: str) -> bool:
    try:
        return slurm.call("squeue", "--noheader", f"--jobs={job}", "--format=%D", timeout=10).split() != ["1"]
    except slurm.SlurmError as error:
        log.warning("Slurm's job %s is taken to span nodes: %s", job, error)
        return True
