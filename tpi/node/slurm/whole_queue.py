"""Everyone's jobs in Slurm's queue. Slurm shows a user only their own, since it would show their commands too."""

import json
import os
import sys
from typing import Any

from tpi.formats import layout
from tpi.node import PROTOCOL, slurm
from tpi.node.jobs import records
from tpi.node.system import people

AS_ROOT = f"{layout.COMMAND} {PROTOCOL} whole-queue"  # sudo lets every user run this.
TIMEOUT = 4

Sizes = dict[str, dict[str, int]]


def _from_slurm(sized: bool) -> dict[str, Any]:
    jobs = slurm.queue(timeout=TIMEOUT)
    return {"jobs": jobs, "sizes": slurm.sizes() if sized and jobs else {}}


def answer() -> None:
    """Root's end."""
    print(json.dumps(_from_slurm(sized=bool(sys.stdin.read(1)))))


def _ask(sized: bool) -> tuple[list[slurm.Queued], Sizes]:
    if os.getuid() and not people.has_left(records.current_user()):  # sudo refuses a UID that has no account.
        reply = json.loads(slurm.call("sudo", "-n", *AS_ROOT.split(), stdin="sizes" if sized else ""))
    else:
        reply = _from_slurm(sized)
    return [slurm.Queued(*job) for job in reply["jobs"]], reply["sizes"]


def read() -> list[slurm.Queued]:
    return _ask(sized=False)[0]


def with_sizes() -> tuple[list[slurm.Queued], Sizes]:
    """Sizes are by Slurm's id, of the jobs that have not ended."""
    return _ask(sized=True)
