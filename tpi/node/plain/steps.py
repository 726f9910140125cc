"""The processes of a plain job on this node, and the signals that give them time to checkpoint."""

import os
import re
import signal
from collections import defaultdict
from collections.abc import Collection

from tpi.files import read_or_empty
from tpi.node.confinement import ssh_sessions
from tpi.node.system import processes

_STEP = re.compile(r"slurmstepd: \[(\d+)\.(batch|interactive|\d+)\b")


def _command(pid: int) -> str:
    """Its first argument. In a container, root cannot follow another user's links in /proc."""
    return read_or_empty(f"/proc/{pid}/cmdline").partition("\0")[0]


def _program(pid: int) -> str:
    return os.path.basename(_command(pid)).removeprefix("-")


def any_alive(pids: Collection[int]) -> bool:
    return any(map(_command, pids))  # One that waits for a stopped parent has no arguments.


class Steps:
    """A look at the steps that these jobs have here."""

    def __init__(self, slurm_ids: Collection[str]) -> None:
        self._children: dict[int, list[int]] = defaultdict(list)
        for name in filter(str.isdigit, os.listdir("/proc")):
            if fields := read_or_empty(f"/proc/{name}/stat").rpartition(")")[2].split():
                self._children[int(fields[1])].append(int(name))
        self.script: list[int] = []
        self.tasks: list[int] = []  # What srun and salloc have started.
        for parent, children in self._children.items():
            if (step := _STEP.match(_command(parent))) and step[1] in slurm_ids:
                (self.script if step[2] == "batch" else self.tasks).extend(children)

    def signal_as_slurm(self, number: int, *, to_script: bool) -> None:
        """Send a job's --signal to those who would get it before its time limit, which their children would not."""
        processes.send(self.script if to_script else self.tasks, number)

    def hold_shells(self, first: list[int]) -> tuple[list[int], list[int]]:
        """Stop the shells among and below these processes. Gives them, and the programs that they run.

        A shell that ended would end its step, and Slurm would kill what is still checkpointing. One that went on would
        run its next line. The others are spared for the reasons in `processes.to_warn`. The task that holds the job's
        SSH sessions counts as a program, since it passes SIGTERM on to them and ends when they have.
        """
        shells, programs, found = [], [], list(first)
        for pid in found:
            if (program := _program(pid)) in processes.SHELLS and not ssh_sessions.is_holder(pid):
                shells.append(pid)
                found += self._children[pid]
            elif program != "srun" and (pid in first or program not in processes.FILTERS):
                programs.append(pid)
        processes.send(shells, signal.SIGSTOP)
        return shells, programs
