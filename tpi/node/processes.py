"""The processes that a job started, however they have detached themselves."""

import contextlib
import ctypes
import os
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

_PR_SET_CHILD_SUBREAPER = 36
_SHELLS = frozenset({"bash", "sh", "dash", "zsh", "bwrap"})
_FILTERS = frozenset({"tee", "cat", "grep", "sed", "awk", "gawk", "mawk", "tr", "tail", "ts"})


class Process(NamedTuple):
    pid: int
    program: str


def adopt_orphans() -> None:
    """Make this process the parent of every descendant that loses its own, so that daemons can be found."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def _children() -> dict[int, list[Process]]:
    children = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as file:
            parent = int(file.read().rpartition(b")")[2].split()[1])
            program = ""
            with contextlib.suppress(OSError):
                program = os.path.basename(os.readlink(f"/proc/{name}/exe"))
            children[parent].append(Process(int(name), program))
    return children


def children(parent: int) -> list[int]:
    return [child.pid for child in _children()[parent]]


def ancestors() -> list[int]:
    parents = {child.pid: parent for parent, children in _children().items() for child in children}
    found = [os.getpid()]
    while found[-1] in parents:
        found.append(parents.pop(found[-1]))
    return found[1:]


def descendants(root: int | None = None) -> list[int]:
    children, found = _children(), [root or os.getpid()]
    for pid in found:
        found += [child.pid for child in children[pid]]
    return found[1:]


def to_warn(services: Collection[int] = ()) -> list[int]:
    """Who gets SIGTERM: shells and what they run, parents first. `services` get it once nothing else is left.

    A program's own children are its to stop, since a trainer cannot checkpoint once its data loaders have
    died. Nor can it if the `tee` that it prints to has gone, so filters are left to end with their input.
    srun would answer by killing its tasks, so those are signaled through Slurm.
    """
    children, shells, found = _children(), [os.getpid()], []
    own = children[os.getpid()]
    children[os.getpid()] = [child for child in own if child.pid not in services] or own
    for pid in shells:
        for child in children[pid]:
            if child.program in _SHELLS:
                shells.append(child.pid)
            if child.program != "srun" and (child.program not in _FILTERS or not _reads_a_pipe(child.pid)):
                found.append(child.pid)
    return found


def _reads_a_pipe(pid: int) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/fd/0").startswith("pipe:")
    except OSError:
        return False


def send(pids: list[int], signal: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal)
