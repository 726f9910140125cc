"""The `ports` of a job on one node: which numbers its servers get, and who can reach them."""

import contextlib
import os
from collections.abc import Callable
from typing import NamedTuple

from tpi import text
from tpi.formats.job_record import Settings
from tpi.node.runner import ports


class JobPorts(NamedTuple):
    spec: Settings
    node: str
    held: contextlib.ExitStack  # The claims end with this.
    warn: Callable[[str], None]

    def claim(self, servers: int) -> list[int]:
        """Find free ports for each server, and guard them. Gives what each has to add to the job's port numbers."""
        wanted = served = self.spec["ports"]  # A command may still listen on the numbers that the job file has.
        shifts = [ports.claim(wanted, self.held) for _ in range(servers)]
        if self.spec["framework"] == "deployment":
            served = [port for port in wanted if ports.is_served_by(port, os.environ["SLURM_JOB_ID"])]
        self.guard([*served, *(port + shift for port in wanted for shift in shifts)])
        if shifts[0]:
            taken = f"Port {text.some(map(str, wanted))} is taken on {self.node}"
            self.warn(f"{taken}, so the service must listen on $PORT, {wanted[0] + shifts[0]}.")
        return shifts

    def guard(self, numbers: list[int]) -> None:
        """Keep these from other users, in place of the earlier ones."""
        if not numbers or self.spec.get("share_ports"):
            return
        if ports.can_be_guarded():
            ports.guard(numbers)
        else:
            self.warn(ports.UNGUARDED.format(node=self.node))
