"""MPI ranks through Slurm's PMIx.

The ranks are started by the workers' shells, so that they have the job's environment, image and log. srun starts
only a stand-in for each, which leaves the variables that lead to the PMIx server, and then holds its place
until the worker lets go of its folder.
"""

import os
import shlex
import subprocess
from pathlib import Path

from tpi.formats import layout
from tpi.node.hardware import local_disk
from tpi.node.runner import spawn

_PREFIXES = ("PMIX_", "PMI_", "SLURM_", "OMPI_")


def start(hosts: list[str], scratch: str) -> "subprocess.Popen[bytes]":
    """Start the step of stand-ins. `hosts` has the node of each rank."""
    folder = f"$([ -d {layout.SCRATCH} ] && echo {layout.SCRATCH} || echo {local_disk.FALLBACK})/{shlex.quote(scratch)}"
    leave = "f=rank-$SLURM_PROCID; env -0 > $f.new && mv $f.new $f"
    stand_in = f"trap '' TERM; cd {folder} || exit 0; {leave} && exec flock --shared lock true"
    hostfile = local_disk.local() / scratch / "hosts"
    hostfile.write_text("\n".join(hosts) + "\n")
    options = ["--mpi=pmix", f"--ntasks={len(hosts)}", "--distribution=arbitrary", "--kill-on-bad-exit=1"]
    options += ["--overcommit", "--cpus-per-task=1", "--gres=none", "--input=none"]
    variables = spawn.step_variables() | {"SLURM_HOSTFILE": str(hostfile)}
    return subprocess.Popen([*spawn.SRUN, *options, "sh", "-c", stand_in], env=variables, stdin=subprocess.DEVNULL)


def variables(scratch: Path, rank: int) -> dict[str, str] | None:
    """The variables that lead a rank to the PMIx server, or None until its stand-in has started."""
    try:
        items = (scratch / f"rank-{rank}").read_bytes().split(b"\0")
    except FileNotFoundError:
        return None
    pairs = (os.fsdecode(item).partition("=") for item in items)
    return {name: value for name, _, value in pairs if name.startswith(_PREFIXES) and not name.startswith("PMIX_MCA_")}
