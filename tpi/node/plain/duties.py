"""What the node daemons do for plain jobs, and what a worker does for them as it shuts down."""

import logging
import threading
import time

from tpi.errors import TpiError
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_record import DEFAULT_GRACE
from tpi.node.hardware import health
from tpi.node.plain import checks, control, notices, steps
from tpi.node.plain.notices import Terms

log = logging.getLogger(__name__)

_ON_SPOT = Terms(grace=90, longest=90)
_ON_A_FAULT = _ON_SHUTDOWN = Terms(longest=DEFAULT_GRACE)
_ENDED_WITHIN = 3


class WorkerWatch:
    """Gives notice to the jobs that cannot stay on this node, and carries out the notices that any node has given."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._begun: set[tuple[str, float]] = set()

    def attend(self, _: Descriptor) -> None:
        posted = {(n["slurm_ids"][0], n["at"]): n for n in notices.read_all() if self._node in n["nodes"]}
        for key in posted.keys() - self._begun:
            threading.Thread(target=notices.carry_out, args=(posted[key], self._node), daemon=True).start()
        self._begun = set(posted)
        noticed = {slurm_id for notice in posted.values() for slurm_id in notice["slurm_ids"]}
        self._give_notice([job for job in checks.local_jobs() if job.slurm_id not in noticed])

    def _give_notice(self, jobs: list[checks.LocalJob]) -> None:
        if jobs and layout.INTERRUPTION.exists():
            notices.post([job.slurm_id for job in jobs], f"the cloud is taking {self._node} back", _ON_SPOT)
        elif fatal := [fault for fault in health.current_faults() if fault["fatal"]]:
            for job in jobs:
                if faults := health.affecting(fatal, job.gpus, 1):
                    notices.post([job.slurm_id], checks.describe(self._node, faults), _ON_A_FAULT)


def give_notice_of_preemption(cluster: Descriptor) -> float:
    """Slurm signals only a preempted job's steps, or sends its --signal. Its script would get no time at all."""
    if grace := cluster.scheduling.get("preemption"):
        preempted = [job.slurm_id for job in control.jobs("--states=RUNNING") if job.is_preempted and job.is_batch]
        if preempted:
            notices.post(preempted, "a job of higher priority needs its place", Terms(grace, longest=grace))
    return 3


def at_shutdown(node: str, within: float) -> None:
    """Return once this node's plain jobs have had their time. With slurmd gone, Slurm could not signal them."""
    slurm_ids, deadline = [job.slurm_id for job in checks.local_jobs()], time.monotonic() + within
    try:
        notices.post(slurm_ids, f"{node} is shutting down", _ON_SHUTDOWN)
        while time.monotonic() < deadline and (posted := [n for n in notices.read_all() if node in n["nodes"]]):
            for notice in posted:
                notices.finish(notice, control.find(notice["slurm_ids"][0]))
            time.sleep(0.5)
    except (TpiError, OSError) as error:
        log.warning("The plain jobs get SIGTERM, and Slurm is not told: %s", error)
        notices.terminate(slurm_ids, min(DEFAULT_GRACE, deadline - time.monotonic()))
        return
    found = steps.Steps(slurm_ids)
    notices.wait_until(lambda: not steps.any_alive(found.script + found.tasks), _ENDED_WITHIN)
