"""A worker's ranks, or its replicas of a deployment, which its shell starts side by side."""

import contextlib
import os
import signal
import time
from pathlib import Path

from tpi import text
from tpi.files import read_or_empty
from tpi.node.runner import pmix, script
from tpi.node.runner.frameworks import Process
from tpi.node.runner.shell import Shell
from tpi.node.system import processes

HEALTHY_AFTER = 60  # A replica that ran this long is restarted as if it had never failed.
LONGEST_PAUSE = 60


def _belongs_to_replica(pid: int, number: int) -> bool:
    return f"TPI_REPLICA={number}" in read_or_empty(f"/proc/{pid}/environ").split("\0")


class RankGroup:
    """Keeps track of its members by their numbers. Those of MPI have a `pmix_folder`."""

    def __init__(
        self, shell: Shell, members: list[Process], pmix_folder: Path | None = None, *, restarts_members: bool = False
    ) -> None:
        self._shell, self._pmix_folder = shell, pmix_folder
        self.restarts_members = restarts_members  # Whenever they end, as a deployment's are.
        self.members = {member.number: member for member in members}
        self.running: dict[int, int] = {}  # The process group of each.
        self._due = dict.fromkeys(self.members, 0.0)  # When each that is not running is to start.
        self._unfinished = set(self.members)
        self._started_at: dict[int, float] = {}
        self._pause = dict.fromkeys(self.members, 0)  # Before each one's last restart.

    @property
    def has_finished(self) -> bool:
        return not self._unfinished

    def members_by_pid(self) -> dict[int, Process]:
        return {pid: self.members[number] for number, pid in self.running.items()}

    def start_those_due(self) -> None:
        now = time.monotonic()
        for member in [self.members[number] for number, due in self._due.items() if due <= now]:
            variables = pmix.variables(self._pmix_folder, member.number) if self._pmix_folder else {}
            if variables is not None:
                del self._due[member.number]
                self._started_at[member.number] = now
                self._shell.source(script.spawn(member, variables))

    def started(self, number: int, pid: int) -> None:
        if number in self._started_at:  # A quick one may say that it has ended before the shell says this.
            self.running[number] = pid

    def vanished(self) -> list[int]:
        """The members whose process is gone. One that has not reported its end by now never will."""
        return [number for number, pid in self.running.items() if not os.path.exists(f"/proc/{pid}")]

    def ended(self, number: int, code: int) -> None:
        pid = self.running.pop(number, None)
        lasted = time.monotonic() - self._started_at.pop(number, 0)
        if self.restarts_members:
            _kill_leftovers(number, pid)
            self._restart_later(number, code, lasted)
        elif not code:
            self._unfinished.discard(number)

    def _restart_later(self, number: int, code: int, lasted: float) -> None:
        pause = 1 if lasted >= HEALTHY_AFTER else min(LONGEST_PAUSE, self._pause[number] * 2 or 1)
        self._pause[number], self._due[number] = pause, time.monotonic() + pause
        label = self.members[number].label
        self._shell.write(f"tpi: {label} exited with code {code}, and restarts in {text.duration(pause)}.\n".encode())


def _kill_leftovers(replica: int, process_group: int | None) -> None:
    """What a replica started may still hold its port or its GPU."""
    if process_group:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # It is empty, or has only setuid programs.
            os.killpg(process_group, signal.SIGKILL)
    processes.send([pid for pid in processes.descendants() if _belongs_to_replica(pid, replica)], signal.SIGKILL)
