"""A worker's ranks, or its replicas of a deployment, which its shell starts side by side."""

import contextlib
import os
import signal
import time
from pathlib import Path

from tpi import text
from tpi.node.runner import pmix, script
from tpi.node.runner.frameworks import Process
from tpi.node.runner.shell import Shell
from tpi.node.system import processes

HEALTHY_AFTER = 60  # A replica that ran this long is restarted as if it had never failed.
LONGEST_PAUSE = 60


def _is_of_replica(pid: int, number: int) -> bool:
    with contextlib.suppress(OSError):
        return b"TPI_REPLICA=%d" % number in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return False


class Group:
    def __init__(
        self, shell: Shell, members: list[Process], pmix_folder: Path | None = None, *, serves: bool = False
    ) -> None:
        """Members that serve are restarted whenever they end. Those of MPI have a `pmix_folder`."""
        self._shell, self._pmix_folder, self._serves = shell, pmix_folder, serves
        self.members = {member.number: member for member in members}
        self.running: dict[int, int] = {}  # The process group of each.
        self.restarts = 0
        self._due = dict.fromkeys(self.members, 0.0)
        self._unfinished = set(self.members)
        self._since: dict[int, float] = {}
        self._pause = dict.fromkeys(self.members, 0)

    @property
    def has_finished(self) -> bool:
        return not self._unfinished

    def start_those_due(self) -> None:
        now = time.monotonic()
        for member in [self.members[number] for number, due in self._due.items() if due <= now]:
            if (variables := pmix.variables(self._pmix_folder, member.number) if self._pmix_folder else {}) is not None:
                del self._due[member.number]
                self._since[member.number] = now
                self._shell.source(script.spawn(member.number, member.command, variables | member.variables))

    def started(self, number: int, pid: int) -> None:
        if number in self._since:  # A quick one may say that it has ended before the shell says this.
            self.running[number] = pid

    def vanished(self) -> list[int]:
        """Those that are gone. One that has not said so by the time this returns never will."""
        return [number for number, pid in self.running.items() if not os.path.exists(f"/proc/{pid}")]

    def ended(self, number: int, code: int) -> bool:
        """Whether that fails the job."""
        pid, lasted = self.running.pop(number, None), time.monotonic() - self._since.pop(number, 0)
        if not self._serves:
            self._unfinished -= set() if code else {number}
            return bool(code)
        if pid:  # What it started may hold its port or its GPU.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
        processes.send([pid for pid in processes.descendants() if _is_of_replica(pid, number)], signal.SIGKILL)
        pause = 1 if lasted >= HEALTHY_AFTER else min(LONGEST_PAUSE, self._pause[number] * 2 or 1)
        self._pause[number], self._due[number] = pause, time.monotonic() + pause
        self.restarts += 1
        label = self.members[number].label
        self._shell.write(f"tpi: {label} exited with code {code}, and restarts in {text.duration(pause)}.\n".encode())
        return False
