"""Processes that SIGKILL does not end, as when they wait for a GPU's driver or for NFS. Slurm drains their node."""

import re
import signal
import time
from collections.abc import Iterator
from pathlib import Path

from tpi import text
from tpi.files import read_or_empty
from tpi.formats.health import Fault
from tpi.node.hardware.health import PROCESSES, fault

REASON = "Kill task failed"  # Starts Slurm's reason for that drain.

_EXITING = 0x4  # Among a thread's flags: PF_EXITING.
_BETWEEN_LOOKS = 1  # Any process looks stuck for the moment in which it ends.


def _is_stuck(thread: Path) -> bool:
    fields = read_or_empty(thread / "stat").rpartition(")")[2].split()
    if not fields or fields[0] in "ZX":  # A zombie holds nothing.
        return False
    pending = re.findall(r"^(?:Sig|Shd)Pnd:\s*([0-9a-f]+)$", read_or_empty(thread / "status"), re.M)
    return bool(int(fields[6]) & _EXITING) or any(int(mask, 16) >> signal.SIGKILL - 1 & 1 for mask in pending)


def _threads(process: Path) -> list[Path]:
    try:
        return list((process / "task").iterdir())
    except OSError:  # It has just ended.
        return []


def _look(proc: Path) -> set[int]:
    return {int(each.name) for each in proc.glob("[0-9]*") if any(map(_is_stuck, _threads(each)))}


def check(proc: Path = Path("/proc")) -> Iterator[Fault]:
    """Its job's cgroup is no guide to such a process, since one that is exiting shows in none."""
    if not (first := _look(proc)):
        return
    time.sleep(_BETWEEN_LOOKS)
    if stuck := sorted(first & _look(proc)):
        yield fault(PROCESSES, f"a job has left processes that cannot be killed ({text.some(map(str, stuck), 3)})")
