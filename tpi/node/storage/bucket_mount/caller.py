"""The process whose request this thread serves."""

import functools
import os
import re
import signal
import threading

from tpi.files import read_or_nothing
from tpi.node import slurm

_EXITING = 4  # The kernel's PF_EXITING.

_current = threading.local()


def note(thread: int) -> None:
    _current.thread = thread


def thread() -> int:
    return getattr(_current, "thread", 0)


def has_thread(other: int) -> bool:
    """One that has ended may have been its own."""
    return os.path.exists(f"/proc/{thread()}/task/{other}") or not os.path.exists(f"/proc/{other}")


def is_dying() -> bool:
    """It cannot end until it has its answer."""
    if fields := read_or_nothing(f"/proc/{thread()}/stat").rpartition(")")[2].split():
        return bool(int(fields[6]) & _EXITING or int(fields[28]) >> signal.SIGKILL - 1 & 1)
    return False


def spans_nodes() -> bool:
    """Whether its job has several nodes, whose ranks expect to find each other's files after a barrier."""
    if not (job := re.search(r"/job_(\d+)", read_or_nothing(f"/proc/{thread()}/cgroup"))):
        return False
    return _spans_nodes(job[1])


@functools.lru_cache(1024)
def _spans_nodes(job: str) -> bool:
    try:
        return slurm.call("squeue", "--noheader", f"--jobs={job}", "--format=%D", timeout=10).split() != ["1"]
    except slurm.SlurmError:
        return True
