"""What a job uses of its node, and holding it to its memory: by the kernel where Slurm could, and else by looking."""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from tpi.files import read_or_empty
from tpi.node.system import processes

EVERY = 0.5  # Seconds between checks, unless that would take more than its share.
_SHARE_OF_A_CORE = 0.02
WHOLE_JOB = 0  # In place of a process id.
_WORKER_MB = 64  # More than a worker has.
_OOM_SCORE = Path("/proc/self/oom_score_adj")  # In thousandths of the memory that has run out.


@contextlib.contextmanager
def killed_before_the_worker(limit_mb: int) -> Iterator[None]:
    """The kernel takes the processes that are started meanwhile to be larger than this one.

    It may kill a second process before the first has given back its memory. A worker that was killed would look like a
    failed node.
    """
    own = int(_OOM_SCORE.read_text())
    _OOM_SCORE.write_text(str(min(1000, own + 1 + 1000 * _WORKER_MB // max(1, limit_mb))))
    try:
        yield
    finally:
        _OOM_SCORE.write_text(str(own))


def _job_groups() -> dict[str, Path]:
    """The cgroups of the Slurm job that this process is in, by controller. In version 2 that is ''."""
    found = re.findall(r"^\d+:([\w,]*):(.*?/job_\d+)(?:/|$)", read_or_empty("/proc/self/cgroup"), re.M)
    return {controller: Path("/sys/fs/cgroup", controller, path.lstrip("/")) for controller, path in found}


def resident(pid: int) -> int:
    """A process's resident bytes, which are quick to get but count shared pages in full."""
    fields = read_or_empty(f"/proc/{pid}/statm").split()
    return int(fields[1]) * os.sysconf("SC_PAGESIZE") if fields else 0


def _unshared(pid: int) -> int:
    """Pages that a fork shares count once, and those of files, which can be dropped, not at all."""
    sizes = re.findall(r"^Pss_(?:Anon|Shmem): +(\d+) kB", read_or_empty(f"/proc/{pid}/smaps_rollup"), re.M)
    return sum(map(int, sizes)) << 10


def _exceed(pids: Iterable[int], limit_mb: int) -> bool:
    pids = list(pids)  # The exact figure is slow to get, so the upper bound goes first.
    return all(sum(map(measure, pids)) > limit_mb << 20 for measure in (resident, _unshared))


def _is_own(pid: int) -> bool:
    try:
        return os.stat(f"/proc/{pid}").st_uid == os.getuid()
    except (FileNotFoundError, ProcessLookupError, PermissionError):  # It has ended, or is hidden.
        return False


class Monitor:
    """Measures the memory and CPU time of the job that this process is a worker of."""

    def __init__(self, limit_mb: int) -> None:
        groups = _job_groups()
        self._limit_mb, self._next = limit_mb, time.monotonic() + EVERY
        self._group = groups.get("freezer") or groups.get("")
        self._unified, self._worker, self._excluded = groups.get(""), os.getpid(), {os.getpid(), os.getppid()}
        self._limited = groups.get("memory")  # The cgroup in which the kernel enforces the limit, if any.
        if "" in groups and read_or_empty(groups[""] / "memory.max").strip().isdecimal():
            self._limited = groups[""]

    def exclude(self, pid: int) -> None:
        """Do not count this process, which is one of the runner's own."""
        self._excluded.add(pid)

    def pids(self) -> list[int]:
        """The job's processes on this node, those of `tpi job exec` too."""
        if not self._group:
            return processes.descendants(self._worker)
        found: list[int] = []
        for folder, _, _ in os.walk(self._group):
            found += filter(_is_own, map(int, read_or_empty(f"{folder}/cgroup.procs").split()))
        return [pid for pid in found if pid not in self._excluded]

    def bytes_used(self) -> int:
        """The job's memory, without the cache of files, which gives way."""
        stat = read_or_empty(self._limited / "memory.stat") if self._limited else ""
        sizes = re.findall(r"^total_(?:rss|shmem) (\d+)$", stat, re.M)  # In version 1.
        sizes = sizes or re.findall(r"^(?:anon|shmem) (\d+)$", stat, re.M)
        return sum(map(int, sizes)) if sizes else sum(map(_unshared, self.pids()))

    def cpu_seconds(self) -> float:
        """The job's CPU time so far. Without a cgroup to count them, a process's go to its parent as it ends."""
        if self._unified and (used := re.match(r"usage_usec (\d+)", read_or_empty(self._unified / "cpu.stat"))):
            return int(used[1]) / 1e6
        stats = (read_or_empty(f"/proc/{pid}/stat").rpartition(")")[2].split() for pid in (self._worker, *self.pids()))
        return sum(int(ticks) for fields in stats for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")

    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def over_limit(self, limits_mb: dict[int, int]) -> int | None:
        """Who has too much: WHOLE_JOB, or a process in `limits_mb`, which has a limit for the tree below each."""
        began = time.monotonic()
        found = next((root for root, limit in limits_mb.items() if _exceed(processes.descendants(root), limit)), None)
        if found is None and not self._limited and _exceed(self.pids(), self._limit_mb):
            found = WHOLE_JOB
        self._next = began + max(EVERY, (time.monotonic() - began) / _SHARE_OF_A_CORE)
        return found

    def kernel_has_killed(self) -> bool:
        """Whether the kernel has killed one of the job's processes for lack of memory."""
        folders = [folder for folder, _, _ in os.walk(self._limited)] if self._limited else []
        events = "".join(
            read_or_empty(f"{folder}/{name}") for folder in folders for name in ("memory.events", "memory.oom_control")
        )
        return bool(re.search(r"^oom_kill [1-9]", events, re.M))
