"""What Slurm's controller knows of a plain job, and what root can have done to one."""

import logging
import os
import pwd
import re
import subprocess
from typing import NamedTuple

from tpi.node import slurm
from tpi.node.jobs.records import JOB_ID
from tpi.node.system import machine_env

log = logging.getLogger(__name__)

TIMEOUT = 5

_FIELDS = "JobID JobArrayID UserId State Reason BatchFlag Requeue RestartCnt PreemptTime BatchHost NodeList"
_FAILURES = ("NonZeroExitCode", "RaisedSignal", "JobLaunchFailure")


class PlainJob(NamedTuple):
    slurm_id: str  # A number of its own, also in an array.
    label: str  # As squeue shows it.
    uid: int
    state: str
    reason: str
    is_batch: bool
    may_requeue: bool
    restarts: int
    is_preempted: bool
    batch_host: str
    nodes: list[str]

    @property
    def handle(self) -> str:
        """Its name for scontrol and scancel, to which one task's number may mean its whole array."""
        return self.label.partition("+")[0]

    @property
    def has_failed(self) -> bool:
        """While its epilog runs, only the reason tells a job that failed from one that was canceled."""
        return self.state == "FAILED" or (self.state == "COMPLETING" and self.reason.startswith(_FAILURES))


def jobs(*filters: str) -> list[PlainJob]:
    """The plain jobs that Slurm still remembers."""
    mark = slurm.row_mark()
    columns = ",".join([*(f"{field}:|" for field in _FIELDS.split()), f"Name:{mark}"])
    command = ["squeue", "--noheader", "--all", "--states=all", f"--Format={columns}", *filters]
    found = []
    for row in slurm.call(*command, timeout=TIMEOUT).split(mark)[:-1]:
        slurm_id, label, uid, state, reason, batch, requeue, restarts, preempted, host, nodes, name = row.split("|", 11)
        if not JOB_ID.fullmatch(name):
            is_batch, is_preempted = batch != "0", preempted.isdecimal() and preempted != "0"
            flags = is_batch, is_batch and requeue == "1", int(restarts), is_preempted
            found.append(PlainJob(slurm_id.strip(), label, int(uid), state, reason, *flags, host, slurm.hosts(nodes)))
    return found


def find(slurm_id: str) -> PlainJob | None:
    try:
        return next((job for job in jobs(f"--jobs={slurm_id}") if job.slurm_id == slurm_id), None)
    except slurm.SlurmError as error:
        if "Invalid job id" in str(error):
            return None
        raise


def requeue(job: PlainJob) -> None:
    slurm.call("scontrol", "requeue", job.handle, timeout=TIMEOUT)


def cancel(job: PlainJob) -> None:
    slurm.call("scancel", job.handle, timeout=TIMEOUT)


def paths(label: str) -> dict[str, str]:
    """A job's Command, StdOut and StdErr. Its owner can forge these, so only they may open them."""
    shown = slurm.call("scontrol", "show", "job", label, timeout=TIMEOUT).partition("\n\n")[0]
    return dict(re.findall(r"^   (Command|StdOut|StdErr)=(?!\(null\))(.+)$", shown, re.M))


def run_as_owner(job: PlainJob, script: str, *arguments: str) -> None:
    """Run shell on a job's files. Nothing depends on it, so a failure is only logged."""
    try:
        account = pwd.getpwuid(job.uid)
        subprocess.run(
            ["sh", "-c", script, "sh", *arguments],
            user=job.uid,
            group=account.pw_gid,
            extra_groups=os.getgrouplist(account.pw_name, account.pw_gid),
            env=machine_env.FIXED,
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIMEOUT,
        )
    except (KeyError, OSError, subprocess.TimeoutExpired) as error:
        log.warning("The output of Slurm's job %s cannot be reached: %r", job.label, error)


def tell(job: PlainJob, message: str) -> None:
    """Put a line where the job's errors go. Slurm would pass none on once its node's slurmd or its script has ended."""
    if not job.is_batch:
        slurm.call("scontrol", "notify", job.slurm_id, f"tpi: {message}", timeout=TIMEOUT)
    elif file := paths(job.label).get("StdErr"):
        run_as_owner(job, '[ ! -f "$1" ] || printf "%s\\n" "$2" >> "$1"', file, f"tpi: {message}")
