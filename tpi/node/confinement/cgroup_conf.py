"""A worker's cgroup.conf, which is written from what it finds each time that slurmd starts.

A pod may come back on a machine with another kernel, and a job that runs may be in the way of a constraint.
"""

import logging
import os
import re
import subprocess
import time
from pathlib import Path

from tpi.files import read_or_empty, write_atomic, write_if_changed, write_json
from tpi.formats import layout, slurm_nodes
from tpi.formats.confinement import Confinement, Held, WorkerSettings
from tpi.formats.descriptor import Descriptor
from tpi.node import confinement, slurm
from tpi.node.confinement import cores, devices, logins
from tpi.node.slurm import core_layouts, membership

log = logging.getLogger(__name__)

CGROUP_CONF = Path("/etc/slurm/cgroup.conf")

_HEADER = "# Written by tpi each time that slurmd starts. Edits here are lost.\n"
_SPOOL = Path("/var/lib/slurm/slurmd")  # It has a socket for each step, named NODE_JOB.STEP.
_ASK_EVERY = 60
# For a task that has no GPU, Slurm leaves the variable unset, which stands for all.
_HIDE_GPUS = '[ -z "$SLURM_TASK_PID" ] || [ -n "$SLURM_JOB_GPUS$SLURM_STEP_GPUS" ] || echo "export {variable}="\n'


def write() -> None:
    """Write the file. Whatever cannot be constrained here is left out, since Slurm would run no job."""
    if not (worker := confinement.read_settings()):
        return
    files = devices.gpu_files(worker)
    if worker["placeholders"]:
        devices.make_placeholders(files)
    has_real_cores = cores.publish(worker) and _has_controller("cpuset")
    report: Confinement = {"gpus": _hold_gpus(worker, files), "cores": _hold_cores(worker) if has_real_cores else "no"}
    limits_memory = not cores.is_container() and _has_controller("memory")
    write_atomic(CGROUP_CONF, _HEADER + _cgroup_lines(report, limits_memory), durable=False)
    variable = confinement.GPU_VARIABLES[worker["gpu_vendor"]]
    write_if_changed(layout.VARIABLE_PARTS / "gpus", _HIDE_GPUS.format(variable=variable) if files else "")
    write_json(confinement.REPORT, report, durable=False)
    logins.deny_gpus()


def _cgroup_lines(report: Confinement, limits_memory: bool) -> str:
    """Left to choose a version, Slurm refuses a host that mounts both."""
    constrained = {"RAMSpace": limits_memory, "Devices": report["gpus"] == "yes", "Cores": report["cores"] == "yes"}
    lines = [f"Constrain{name}=yes\n" for name, is_on in constrained.items() if is_on]
    return f"CgroupPlugin=cgroup/v{devices.cgroup_version()}\n" + "".join(lines)


def _has_controller(name: str) -> bool:
    listed = read_or_empty(devices.CGROUPS / "cgroup.controllers").split()
    return name in listed or os.access(devices.CGROUPS / name / "tasks", os.W_OK)


def _hold_gpus(worker: WorkerSettings, files: list[Path]) -> Held:
    earlier = confinement.read_report()  # Of this boot. A trial that timed out must not undo it under the jobs.
    has_worked = bool(earlier and earlier["gpus"] != "no")
    if not devices.are_distinct(files) or not (has_worked or devices.can_be_denied(files)):
        return "no"
    is_new = "ConstrainDevices=yes" not in read_or_empty(CGROUP_CONF)
    return "waiting" if is_new and _would_lose_their_gpus(worker["node"]) else "yes"


def _would_lose_their_gpus(node: str) -> bool:
    """Whether a job that began unconfined knows its GPUs by other numbers than those from 0.

    Its next step would confine the whole job, whose variables would then name GPUs that it does not see.
    """
    here = {path.name.rpartition("_")[2].partition(".")[0] for path in _SPOOL.glob(f"{node}_*") if path.is_socket()}
    try:
        return any(gpus != list(range(len(gpus))) for slurm_id in sorted(here) for gpus in _gpus_of(slurm_id, node))
    except slurm.SlurmError as error:
        log.warning("Jobs are not yet held to their GPUs, since Slurm does not say which they have: %s", error)
        return True


def _gpus_of(slurm_id: str, node: str) -> list[list[int]]:
    """One list for each job of that number, which may stand for a whole array."""
    try:
        details = slurm.call("scontrol", "show", "job", "--all", "--details", slurm_id, timeout=10)
    except slurm.SlurmError as error:
        if "Invalid job id" in str(error):  # A step that was killed leaves its socket.
            return []
        raise
    jobs = [job for job in details.split("\n\n") if re.search(r"JobState=(RUNNING|SUSPENDED)", job)]
    return [gpus for job in jobs for name, gpus in slurm.gpus_held(job) if name == node]


def _hold_cores(worker: WorkerSettings) -> Held:
    """Slurm's numbers for cores mean the machine's only once the node is defined with the machine's layout."""
    os.listdir(layout.CLUSTER)  # Or NFS may show the files that were there a minute ago.
    defined = membership.parse(read_or_empty(slurm_nodes.DYNAMIC) + read_or_empty(slurm_nodes.STATIC))
    real = cores.Machine().layout(worker["cpus"])
    is_defined = real and core_layouts.fields(real) == core_layouts.fields_in(defined.get(worker["node"], {}))
    return "yes" if is_defined else "waiting"


class Restarter:
    """Has the file written anew once what it waited for has come. Jobs live through a restart of slurmd."""

    def __init__(self) -> None:
        self._ask_at = 0.0

    def attend(self, _: Descriptor) -> None:
        if not (worker := confinement.read_settings()) or not (report := confinement.read_report()):
            return
        is_due = report["cores"] == "waiting" and _hold_cores(worker) == "yes"
        if report["gpus"] == "waiting" and time.monotonic() >= self._ask_at:
            self._ask_at = time.monotonic() + _ASK_EVERY
            is_due = is_due or not _would_lose_their_gpus(worker["node"])
        if is_due:
            log.info("Restarting slurmd, which can now hold jobs to more of what they were given.")
            subprocess.run(["systemctl", "try-restart", "slurmd"])
