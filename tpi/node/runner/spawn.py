"""Starting an attempt's workers: one as a child of the coordinator, or several as a step of Slurm's."""

import logging
import os
import shlex
import signal
import time
import traceback
from collections.abc import Callable

from tpi.formats import layout
from tpi.node import interpreters, slurm
from tpi.node.jobs.records import Attempt
from tpi.node.runner.channel import Channel

log = logging.getLogger(__name__)

# With --overlap the job's own srun, and `tpi job exec`, find all of its resources free.
SRUN = ["srun", "--overlap", "--quiet", "--wait=0", f"--chdir={layout.JOBS}"]  # By that, the prolog knows tpi's jobs.
_STEP = "tpi-workers"


def step_variables() -> dict[str, str]:
    """The environment for srun. A step gets the fabric's settings and its GPUs from its own node, not from this one."""
    kept = ("PATH", "LANG", "SLURM_CONF", "SLURM_JOB_ID", "SLURM_JOB_NAME", "SLURM_JOB_NODELIST", "SLURM_MEM_PER_NODE")
    return {name: os.environ[name] for name in kept if name in os.environ}


class Workers:
    """An attempt's running workers, and the channel to them. `work` is run as the only worker of a single node."""

    def __init__(self, attempt: Attempt, nodes: int, cpus: int, work: Callable[[Attempt, int, Channel], None]) -> None:
        (orders, orders_end), (reports, reports_end) = os.pipe(), os.pipe()
        self.channel = Channel(reports, orders_end)
        if nodes > 1:
            self._pid = _start_step(attempt, nodes, cpus, orders, reports_end)
        elif pid := os.fork():
            self._pid = pid
        else:
            try:
                os.close(orders_end)
                work(attempt, 0, Channel(orders, reports_end))
            except BaseException:  # The child must never return into the coordinator's code.
                traceback.print_exc()
            finally:
                os._exit(0)
        os.close(orders)
        os.close(reports_end)

    def terminate_other_steps(self) -> None:
        """Send SIGTERM to the tasks that the job started with srun, which are below no worker."""
        job = os.environ["SLURM_JOB_ID"]
        try:
            listed = slurm.call("squeue", "--noheader", "--steps", f"--jobs={job}", "--format=%i %j", timeout=5)
            steps = [line.split(" ", 1) for line in listed.splitlines()]
            if others := [step for step, name in steps if name not in ("batch", _STEP)]:
                slurm.call("scancel", "--signal=TERM", *others, timeout=5)
        except slurm.SlurmError as error:  # They are killed with the job all the same.
            log.warning("The steps of Slurm's job %s got no SIGTERM: %s", job, error)

    def wait(self, seconds: float) -> None:
        """Give the workers so long to clear their nodes' disks, and then send them SIGTERM."""
        deadline = time.monotonic() + seconds
        while not os.waitpid(self._pid, os.WNOHANG)[0]:
            if time.monotonic() >= deadline:
                os.kill(self._pid, signal.SIGTERM)
                return
            time.sleep(0.005)


def _start_step(attempt: Attempt, nodes: int, cpus: int, stdin: int, stdout: int) -> int:
    work = shlex.join(interpreters.own_command("work", attempt.record.id, attempt.number))
    # srun would say nothing of a worker that is killed, and the rest would wait for it.
    task = f"""trap : TERM; {work} || echo '{{"rank": '$SLURM_PROCID', "event": "lost"}}'"""
    options = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", f"--cpus-per-task={cpus}"]
    command = [*SRUN, *options, f"--job-name={_STEP}", "--kill-on-bad-exit=0", "--mpi=none", "sh", "-c", task]
    actions = [(os.POSIX_SPAWN_DUP2, stdin, 0), (os.POSIX_SPAWN_DUP2, stdout, 1)]
    return os.posix_spawnp(command[0], command, step_variables(), file_actions=actions)
