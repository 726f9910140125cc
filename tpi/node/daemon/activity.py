"""Whether anyone is using this node apart from Slurm, and whether its GPUs are working."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

from tpi.formats import layout, wire

_SESSION = re.compile(r"sshd[\w-]*: \S+@")
_REQUEST = re.compile(r"(?:/tpi-node|/runtime/\w+/main\.py) \d+ ([\w-]+)")
_INSTALLERS = ("apt", "apt-get", "dpkg")
_PEOPLE = range(1000, layout.USERS_GID)


class _Process(NamedTuple):
    parent: int
    uid: int
    ticks: int
    name: str
    command: str


def _processes() -> dict[int, _Process]:
    found = {}
    for folder in (Path("/proc", name) for name in os.listdir("/proc") if name.isdecimal()):
        with contextlib.suppress(OSError):
            head, _, rest = (folder / "stat").read_text(errors="replace").rpartition(")")
            fields, command = rest.split(), (folder / "cmdline").read_text(errors="replace").replace("\0", " ")
            ticks = sum(map(int, fields[11:15]))  # Its own time, and that of the children that it has waited for.
            if command:
                name = head.partition("(")[2]
                found[int(folder.name)] = _Process(int(fields[1]), folder.stat().st_uid, ticks, name, command)
    return found


def booted() -> float:
    """When the first process began, which in a container is long after the kernel did."""
    ticks = int(Path("/proc/1/stat").read_text().rpartition(")")[2].split()[19])
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")


def is_transferring() -> bool:
    requests = (_REQUEST.search(process.command) for process in _processes().values())
    return any(wire.is_transfer(request[1]) for request in requests if request)


def end_sessions(grace: float) -> None:
    """End what people have running, as a shutdown would, so that what it writes on its way out has been written."""

    def send(number: int) -> bool:
        """Gives whether there was any."""
        theirs = [pid for pid, process in _processes().items() if _is_a_persons(process)]
        for pid in theirs:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return bool(theirs)

    deadline = time.monotonic() + grace
    send(signal.SIGTERM)
    while send(0) and time.monotonic() < deadline:
        time.sleep(0.2)
    if send(signal.SIGHUP):  # A shell ignores SIGTERM, and saves its history on this.
        time.sleep(2)
    send(signal.SIGKILL)


def _is_a_persons(process: _Process) -> bool:
    return process.uid in _PEOPLE and not process.name.startswith("sshd") and not _REQUEST.search(process.command)


class Activity:
    """SSH sessions, transfers, apt, and whatever people have left computing. Asking for a status or a log is none."""

    def __init__(self) -> None:
        self._last = time.time()
        self._before: dict[int, _Process] = {}
        layout.ACTIVITY.touch()
        layout.ACTIVITY.chmod(0o666)

    def look(self) -> float:
        """When it was last seen."""
        now = _processes()
        if any(self._counts(pid, now) for pid in now):
            self._last = time.time()
        self._before = now
        with contextlib.suppress(OSError):
            self._last = max(self._last, layout.ACTIVITY.stat().st_mtime)
        return self._last

    def _counts(self, pid: int, now: dict[int, _Process]) -> bool:
        process = now[pid]
        if request := _REQUEST.search(process.command):
            return wire.is_transfer(request[1])
        if process.name.startswith("sshd"):
            return False
        if process.name in _INSTALLERS or (process.parent in now and _SESSION.match(now[process.parent].command)):
            return True
        return process.uid in _PEOPLE and process.ticks > self._before.get(pid, process).ticks + 1


def busy_gpus() -> list[bool] | None:
    """For each GPU, whether it is working. None if that cannot be told."""
    if not shutil.which("nvidia-smi"):
        return None
    with contextlib.suppress(subprocess.SubprocessError):
        query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
        lines = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout.splitlines()
        return [line.strip() != "0" for line in lines]
    return None
