"""Ports on a node whose network all jobs share."""

import contextlib
import errno
import os
import random
import re
import socket
import subprocess
from collections.abc import Iterable
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import read_or_empty
from tpi.node.system import firewall, machine_env

_OURS = range(20_000, 32_000)  # Below those that the kernel hands out, and above those of plain Slurm jobs.
_LISTENING = "0A"
_CAP_NET_ADMIN = 12

UNGUARDED = (
    "Every user can reach this job's ports, since {node} was made without the right to filter packets. "
    "An operator gives it that with `tpi cluster replace {node}`."
)


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("", port)).close()
    except OSError:  # It is taken, or not for users.
        return False
    return True


def free() -> int:
    """A port on which nothing listens now."""
    while not _is_free(port := random.choice(_OURS)):
        pass
    return port


def claim(ports: list[int], held: contextlib.ExitStack) -> int:
    """The least that can be added to all these ports for them to be free. No other job's replica then gets them."""
    for shift in range(65_536 - max(ports, default=0)):
        with contextlib.ExitStack() as claims:
            shifted = {port + shift for port in ports}
            if shift and not shifted.isdisjoint(ports):  # Or a forward of one listed port could reach another.
                continue
            if all(_lock(port, claims) for port in shifted) and all(map(_is_free, shifted)):
                held.push(claims.pop_all())
                return shift
    return 0


def _lock(port: int, held: contextlib.ExitStack) -> bool:
    """Claim a port among tpi's workers, by binding an abstract socket. False if another has it."""
    try:
        held.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0tpi-port-{port}")
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return False
    return True


def can_be_guarded() -> bool:
    """Whether this node may filter packets. A container that an earlier tpi made may not."""
    bounding = re.findall(r"CapBnd:\s*(\w+)", read_or_empty("/proc/self/status"))
    return bool(int(bounding[0], 16) >> _CAP_NET_ADMIN & 1)


def guard(ports: Iterable[int]) -> None:
    """Until the job ends, what its owner serves on these ports answers nobody else. They replace its earlier ones."""
    command, listed = ["sudo", "-n", *firewall.GUARD_PORTS.split()], " ".join(map(str, ports))
    done = subprocess.run(command, input=listed, env=machine_env.FIXED, capture_output=True, text=True)
    if done.returncode:
        raise TpiError(f"its ports cannot be kept from other users: {done.stderr.strip().rstrip('.')}")


def is_served_by(port: int, slurm_id: str) -> bool:
    """Whether that job, and nothing else, has this port."""
    return not _is_free(port) and not is_used_by_another(port, slurm_id)


def is_used_by_another(port: int, slurm_id: str) -> bool:
    """Whether something listens on this port that is not part of that job."""
    listeners = _listeners(port)
    if not listeners:
        return False
    if set(listeners.values()) != {os.getuid()}:
        return True
    unexplained = set(listeners)
    for process in Path("/proc").glob("[0-9]*"):
        if f"/job_{slurm_id}/" in read_or_empty(process / "cgroup"):
            unexplained -= _open_files(process)
            if not unexplained:
                return False
    return True


def _listeners(port: int) -> dict[str, int]:
    """The owner of each socket that listens on a port, by the name that /proc/PID/fd gives the socket."""
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    rows = (line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:])
    return {
        f"socket:[{inode}]": int(uid)
        for _, address, _, state, _, _, _, uid, _, inode, *_ in rows
        if state == _LISTENING and address.endswith(f":{port:04X}")
    }


def _open_files(process: Path) -> set[str]:
    try:
        descriptors = list((process / "fd").iterdir())
    except (FileNotFoundError, ProcessLookupError, PermissionError):  # It has ended, or is another user's.
        return set()
    names = set()
    for descriptor in descriptors:
        with contextlib.suppress(OSError):  # It has been closed, or its name cannot be shown. A socket's can.
            names.add(os.readlink(descriptor))
    return names
