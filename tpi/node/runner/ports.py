"""Ports on a node whose network all jobs share."""

import contextlib
import os
import random
import re
import socket
import subprocess
from collections.abc import Iterable
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import read_or_nothing
from tpi.node import slurm
from tpi.node.system import firewall

_OURS = range(20_000, 32_000)  # Below those that the kernel hands out, and above those of plain Slurm jobs.
_LISTENING = "0A"
_CAP_NET_ADMIN = 12


def _is_free(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_server(("", port)):
        return True
    return False


def free() -> int:
    while not _is_free(port := random.choice(_OURS)):
        pass
    return port


def claim(ports: list[int], held: contextlib.ExitStack) -> int:
    """The least that can be added to all these ports for them to be free. No other job's replica then gets them."""
    for shift in range(65_536 - max(ports, default=0)):
        with contextlib.suppress(OSError), contextlib.ExitStack() as claims:
            for port in set(ports):
                claims.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0tpi-port-{port + shift}")
            if all(_is_free(port + shift) for port in ports):
                held.push(claims.pop_all())
                return shift
    return 0


def can_be_guarded() -> bool:
    """Not in a container that an earlier tpi made."""
    bounding = re.findall(r"CapBnd:\s*(\w+)", read_or_nothing("/proc/self/status"))
    return bool(int(bounding[0], 16) >> _CAP_NET_ADMIN & 1)


def guard(ports: Iterable[int]) -> None:
    """Until the job ends, what its owner serves on these ports answers nobody else. They replace its earlier ones."""
    command, listed = ["sudo", "-n", *firewall.GUARD_PORTS.split()], " ".join(map(str, ports))
    done = subprocess.run(command, input=listed, env=slurm.ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        raise TpiError(f"its ports cannot be kept from other users: {done.stderr.strip().rstrip('.')}")


def is_served_by(port: int, slurm_id: str) -> bool:
    return not _is_free(port) and not is_anothers(port, slurm_id)


def is_anothers(port: int, slurm_id: str) -> bool:
    """Whether something listens on this port that is not part of that job."""
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    rows = (line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:])
    owners = {f"socket:[{r[9]}]": int(r[7]) for r in rows if r[3] == _LISTENING and r[1].endswith(f":{port:04X}")}
    if set(owners.values()) - {os.getuid()}:
        return True
    for process in Path("/proc").glob("[0-9]*") if owners else ():
        with contextlib.suppress(OSError):
            if not re.search(rf"/job_{slurm_id}/", (process / "cgroup").read_text()):
                continue
            for descriptor in (process / "fd").iterdir():
                with contextlib.suppress(OSError):
                    owners.pop(os.readlink(descriptor), None)
        if not owners:
            break
    return bool(owners)
