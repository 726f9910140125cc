"""Deciding, on the login node, when the cluster stops: on request, when its budget is spent, or when it is idle."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from tpi import text
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.stopping import Cause
from tpi.node import slurm
from tpi.node.backup import status as backups
from tpi.node.daemon import activity, idle, scheduling, shutdown, stop_reason, stop_requests
from tpi.node.daemon.updates import PendingUpdate
from tpi.node.jobs import maintenance
from tpi.node.metering import usage
from tpi.node.slurm import nodes
from tpi.node.slurm.priorities import OVER_A_LIMIT

log = logging.getLogger(__name__)

JOB_DUE_WITHIN = 1800  # A cluster that was made for one job waits this long for it, each time that it has started.
_STUCK_AFTER = 600  # Jobs that wait this long on an idle cluster will never start. A retry pauses for half of it.
_OFF_WITHIN = 600  # If the login node is still on after this, the stop is due again.
# Slurm's reasons for jobs that would not start however long the cluster stayed on.
_HELD = ("JobHeld", "Dependency", "ReqNodeNotAvail", "Nodes required", "Partition", "Licenses", *OVER_A_LIMIT)
_BOOT_HANDLED = Path("/run/tpi-steward-begun")


class AutoStop:
    """Its public methods are duties, which run side by side. Only one of them at a time stops the cluster."""

    def __init__(self, booted: float, update: PendingUpdate, last_call: Callable[[Descriptor], None]) -> None:
        self._booted, self._update, self._last_call = booted, update, last_call
        self._job_last_ran: float | None = None
        self._sleeper = idle.Sleeper()
        self._stopping = threading.Lock()
        self._was_cut_short = layout.STOPPING.exists()  # An update has restarted the daemon in the middle of a stop.

    def follow_requests(self, cluster: Descriptor) -> None:
        """Carry out a stop or a teardown that is due."""
        if not _BOOT_HANDLED.exists():
            self._handle_boot(cluster)
        if self._was_cut_short:
            self._reopen()
        for lapsed in stop_requests.withdraw_lapsed():
            log.info("The teardown after %s is withdrawn, since %s may not order one.", lapsed["job"], lapsed["user"])
        stop = stop_requests.read()["stop"]
        if self._may_stop(cluster):
            if stop and stop["at"] <= time.time():
                self._stop(cluster, "order", f"{stop['user']} had ordered the cluster to stop")
            elif not stop_requests.is_teardown_due():
                self._job_last_ran = None
            elif self._is_finished():
                self._stop(cluster, "teardown", None, self._is_finished)
        if not self._stopping.locked() and not stop_reason.operator_is_stopping(self._booted):
            stop_reason.withdraw(cluster)

    def enforce_budget(self, cluster: Descriptor) -> float:
        budget = cluster.spending.get("budget")
        if budget and self._may_stop(cluster):
            since = usage.period_start(budget["period"], time.time())
            if usage.against_budget(cluster, since, time.time()) >= budget["dollars"]:
                self._stop(cluster, "budget", f"the cluster's budget of {text.dollars(budget['dollars'])} was spent")
        return max(1, len(cluster.nodes) / 20)

    def stop_what_is_idle(self, cluster: Descriptor) -> float | None:
        """Put idle workers to sleep. A cluster whose login node is its worker stops as a whole."""
        limit = cluster.shortest_idle_stop
        if not limit or self._is_occupied(cluster):  # Other groups sleep even if one cannot be stopped.
            return None

        def is_idle() -> bool:
            waiting = [job for job in slurm.active() if not job.reason.startswith(_HELD)]
            return not waiting and not _is_moving_files() and bool(idle.overdue(cluster, nodes.details()))

        if not cluster.login.worker:
            self._sleeper.power_down_idle(cluster)
        elif is_idle():
            self._stop(cluster, "idle", None, is_idle)
        return min(20, max(1, limit / 20))

    def _may_stop(self, cluster: Descriptor) -> bool:
        return not (self._is_occupied(cluster) or cluster.spending.get("unstoppable"))

    def _is_occupied(self, cluster: Descriptor) -> bool:
        return self._update.will_replace(cluster) or self._stopping.locked()

    def _handle_boot(self, cluster: Descriptor) -> None:
        with stop_requests.changing() as requests:
            has_passed = requests["stop"] and requests["stop"]["at"] < self._booted
            # It was stopped then anyway, and someone has started it since, unless the cloud did both.
            if has_passed and not layout.WAS_INTERRUPTED.exists():
                requests["stop"] = None
        layout.WAS_INTERRUPTED.unlink(missing_ok=True)
        if job := cluster.spending.get("for_job"):
            stop_requests.add_teardown(job, None, time.time() + JOB_DUE_WITHIN)
        _BOOT_HANDLED.touch()

    def _reopen(self) -> None:
        """Undo the start of a stop that was cut short. It begins again if it is still due."""
        with self._stopping:
            layout.STOPPING.unlink(missing_ok=True)
            scheduling.set_enabled(True)
            self._was_cut_short = False

    def _is_finished(self) -> bool:
        """Whether nobody has a job that runs, can start or is about to be tried again, or is pushing or pulling."""
        jobs = slurm.active()
        if not jobs:
            maintenance.for_everyone(["advance"])
            jobs = slurm.active()
        if self._job_last_ran is None or any(job.nodes for job in jobs):
            self._job_last_ran = time.monotonic()
        return (not jobs or time.monotonic() > self._job_last_ran + _STUCK_AFTER) and not _is_moving_files()

    def _stop(
        self, cluster: Descriptor, why: Cause, reason: str | None, still_due: Callable[[], bool] = lambda: True
    ) -> None:
        """`reason` is what canceled jobs are told. `still_due` is asked once no new job can arrive."""
        if not self._stopping.acquire(blocking=False):
            return
        try:
            layout.STOPPING.touch()
            if still_due():
                log.info("Stopping the cluster: %s.", reason or why)
                shutdown.end_jobs(reason)
                shutdown.power_off(cluster, why, self._last_call)
                time.sleep(_OFF_WITHIN)
        finally:
            layout.STOPPING.unlink(missing_ok=True)
            try:
                scheduling.set_enabled(True)
            except slurm.SlurmError as error:
                log.warning("Scheduling cannot be enabled again: %s", error)
            self._stopping.release()


def _is_moving_files() -> bool:
    """A backup only puts a stop off. Were it activity, one that is tried every hour could keep a cluster on."""
    return activity.is_transferring() or backups.is_busy()
