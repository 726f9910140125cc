"""Holding a job to its memory: by the kernel where Slurm could set a limit there, and else by looking."""

import contextlib
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

from tpi.node import processes

EVERY = 0.5
_SHARE_OF_A_CORE = 0.02


def _read(path: Path | str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""


def _job_groups() -> dict[str, Path]:
    """The cgroups of the Slurm job that this process is in, by controller. In version 2 that is ''."""
    found = re.findall(r"^\d+:([\w,]*):(.*?/job_\d+)(?:/|$)", _read("/proc/self/cgroup"), re.M)
    return {controller: Path("/sys/fs/cgroup", controller, path.lstrip("/")) for controller, path in found}


def resident(pid: int) -> int:
    fields = _read(f"/proc/{pid}/statm").split()
    return int(fields[1]) * os.sysconf("SC_PAGESIZE") if fields else 0


def _unshared(pid: int) -> int:
    """Pages that a fork shares count once, and those of files, which can be dropped, not at all."""
    sizes = re.findall(r"^Pss_(?:Anon|Shmem): +(\d+) kB", _read(f"/proc/{pid}/smaps_rollup"), re.M)
    return sum(map(int, sizes)) << 10


def exceed(pids: Iterable[int], limit_mb: int) -> bool:
    pids = list(pids)  # The exact figure is slow to get, so the upper bound goes first.
    return all(sum(map(measure, pids)) > limit_mb << 20 for measure in (resident, _unshared))


class Watch:
    def __init__(self, limit_mb: int) -> None:
        groups = _job_groups()
        self._limit_mb, self._next = limit_mb, time.monotonic() + EVERY
        self._group = groups.get("freezer") or groups.get("")
        self._limited = groups.get("memory")
        if "" in groups and _read(groups[""] / "memory.max").strip().isdecimal():
            self._limited = groups[""]

    def pids(self) -> list[int]:
        """The job's processes on this node, those of `tpi job exec` too."""
        if not self._group:
            return processes.descendants()
        found = []
        for folder, _, _ in os.walk(self._group):
            for pid in map(int, _read(f"{folder}/cgroup.procs").split()):
                with contextlib.suppress(OSError):
                    found += [pid] * (os.stat(f"/proc/{pid}").st_uid == os.getuid())
        return [pid for pid in found if pid not in (os.getpid(), os.getppid())]

    def is_due(self) -> bool:
        return time.monotonic() >= self._next

    def overdrawn(self, parts: dict[int, int]) -> int | None:
        """Who has too much: one of `parts`, which gives the limit of the tree below each process, or 0 for the job."""
        began = time.monotonic()
        found = next((root for root, limit in parts.items() if exceed(processes.descendants(root), limit)), None)
        if found is None and not self._limited and exceed(self.pids(), self._limit_mb):
            found = 0
        self._next = began + max(EVERY, (time.monotonic() - began) / _SHARE_OF_A_CORE)
        return found

    def kernel_has_killed(self) -> bool:
        folders = [folder for folder, _, _ in os.walk(self._limited)] if self._limited else []
        events = "".join(
            _read(f"{folder}/{name}") for folder in folders for name in ("memory.events", "memory.oom_control")
        )
        return bool(re.search(r"^oom_kill [1-9]", events, re.M))
