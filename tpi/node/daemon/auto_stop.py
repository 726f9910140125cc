"""The login node's duties: deciding when the cluster stops, and stopping it so that nothing is lost."""

import contextlib
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tpi import text
from tpi.errors import TpiError
from tpi.files import read_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node import slurm
from tpi.node.backup import status as backups
from tpi.node.daemon import activity, archive, idle, power_control, rates, stop_requests, webhook
from tpi.node.jobs import archive_status, maintenance, records, unsaved_data
from tpi.node.metering import uptime, usage
from tpi.node.rpc import operators
from tpi.node.storage import unsent_notes
from tpi.node.system import missed_updates

FORMAT = 1  # Of the last words.
JOB_DUE_WITHIN = 1800  # A cluster that was made for one job waits this long for it, each time that it has started.
_JOBS_END_WITHIN = 7200  # Saving large outputs takes time, but a job on a hung node never ends.
_STUCK_AFTER = 600  # Jobs that wait this long on an idle cluster will never start. A retry pauses for half of it.
_UPDATED_WITHIN, _PUBLISHED_WITHIN = 3600, 180
_SESSIONS_END_WITHIN = 15
_HELD = ("JobHeld", "Dependency", "ReqNodeNotAvail", "Nodes required", "Partition", "Licenses")
_BEGUN = Path("/run/tpi-steward-begun")


class Login:
    def __init__(self, booted: float) -> None:
        self._booted = booted
        self._outdated: tuple[Descriptor | None, float] = (None, 0)
        self._last_ran: float | None = None
        self._any_kept_out = True  # As far as a steward that has just started knows.
        self._sleeper, self._archiver = idle.Sleeper(), archive.Archiver()
        self._announcer, self._rates = webhook.Announcer(), rates.Rates()
        self._stopping = threading.Lock()
        self._was_cut_short = layout.CLOSING.exists()  # An update has restarted the steward in the middle of a stop.

    def duties(self) -> list[Callable[[Descriptor], float | None]]:
        own = [self._follow_orders, self._keep_budget, self._rest, self._end_idle_gpus, self._keep_out]
        return [*own, self._archiver.look, self._announcer.look, self._note_charges]

    def _awaits_update(self, cluster: Descriptor) -> bool:
        """A cluster that boots on hold has an update waiting, which may raise its budget. That comes after the hold."""
        if layout.HOLD.exists():
            self._outdated = cluster, min(time.time() + _PUBLISHED_WITHIN, self._booted + _UPDATED_WITHIN)
        return cluster is self._outdated[0] and time.time() < self._outdated[1]

    def _note_charges(self, cluster: Descriptor) -> None:
        """Only the update says what has left the cluster while it was stopped."""
        if not self._awaits_update(cluster):
            self._rates.look(cluster)

    def _is_on_duty(self, cluster: Descriptor) -> bool:
        if self._awaits_update(cluster):
            return False
        return not (cluster.spending.get("unstoppable") or self._stopping.locked())

    def _begin(self, cluster: Descriptor) -> None:
        """Once for each boot."""
        with stop_requests.changing() as standing:
            passed = standing["stop"] and standing["stop"]["at"] < self._booted
            # It was stopped then anyway, and someone has started it since, unless EC2 did both.
            if passed and not layout.WAS_INTERRUPTED.exists():
                standing["stop"] = None
        layout.WAS_INTERRUPTED.unlink(missing_ok=True)
        if job := cluster.spending.get("for_job"):
            stop_requests.add_teardown(job, None, time.time() + JOB_DUE_WITHIN)
        _BEGUN.touch()

    def _follow_orders(self, cluster: Descriptor) -> None:
        if not _BEGUN.exists():
            self._begin(cluster)
        if self._was_cut_short:
            self._reopen()
        for order in stop_requests.withdraw_lapsed():
            power_control.log(
                f"The teardown after {order['job']} is withdrawn, since {order['user']} may not order one."
            )
        standing = stop_requests.read()
        if self._is_on_duty(cluster):
            if standing["stop"] and standing["stop"]["at"] <= time.time():
                self._stop(cluster, "order", f"{standing['stop']['user']} had ordered the cluster to stop")
            elif not _teardown_is_ordered():
                self._last_ran = None
            elif self._is_finished():
                self._stop(cluster, "teardown", None, self._is_finished)
        if not self._stopping.locked() and not _operator_is_stopping_it(self._booted):
            power_control.take_back_words(cluster)

    def _reopen(self) -> None:
        """The stop begins again if it is still due."""
        with self._stopping:
            layout.CLOSING.unlink(missing_ok=True)
            operators.allow_scheduling(True)
            self._was_cut_short = False

    def _is_finished(self) -> bool:
        """Whether nobody has a job that runs, can start or is about to be tried again, or is pushing or pulling."""
        if not (jobs := slurm.active()):
            maintenance.for_everyone(["advance"])
            jobs = slurm.active()
        if self._last_ran is None or any(job.nodes for job in jobs):
            self._last_ran = time.monotonic()
        return (not jobs or time.monotonic() > self._last_ran + _STUCK_AFTER) and not _is_moving_files()

    def _keep_budget(self, cluster: Descriptor) -> float | None:
        if (budget := cluster.spending.get("budget")) and self._is_on_duty(cluster):
            since = usage.period_start(budget["period"], time.time())
            if usage.against_budget(cluster, since, time.time()) >= budget["dollars"]:
                self._stop(cluster, "budget", f"the cluster's budget of {text.dollars(budget['dollars'])} was spent")
        return float(max(1, len(cluster.nodes) / 20))

    def _rest(self, cluster: Descriptor) -> float | None:
        if not (limit := cluster.spending.get("idle_stop")) or not self._is_on_duty(cluster):
            return None

        def is_idle() -> bool:
            waiting = [job for job in slurm.active() if not job.reason.startswith(_HELD)]
            return not waiting and not _is_moving_files() and bool(idle.overdue(cluster, idle.workers()))

        if not cluster.login.worker:
            self._sleeper.look(cluster)
        elif is_idle():
            self._stop(cluster, "idle", None, is_idle)
        return float(min(20, max(1, limit / 20)))

    def _end_idle_gpus(self, cluster: Descriptor) -> float | None:
        if not (limit := cluster.spending.get("gpu_idle_limit")):
            return None
        if ids := idle.with_idle_gpus(limit):
            operators.cancel_running(ids, f"its GPUs were idle for {text.duration(limit)}, the cluster's limit")
        return float(min(60, max(1, limit / 10)))

    def _keep_out(self, cluster: Descriptor) -> float | None:
        """Slurm forgets a drain in a crash and as it powers a node down, and anyone with sudo can lift one."""
        if self._any_kept_out or missed_updates.nodes(cluster):
            self._any_kept_out = bool(operators.keep_out_missed(cluster))
        return 3 if self._any_kept_out else None

    def _stop(
        self, cluster: Descriptor, why: str, reason: str | None, still_due: Callable[[], bool] = lambda: True
    ) -> None:
        """`reason` is what canceled jobs are told. `still_due` is asked once no new job can arrive."""
        if not self._stopping.acquire(blocking=False):
            return
        try:
            layout.CLOSING.touch()
            if still_due():
                power_control.log(f"Stopping the cluster: {reason or why}.")
                _end_jobs(reason)
                self._power_off(cluster, why)
                time.sleep(600)  # Until the node goes down. If it does not, the duty is due again.
        finally:
            layout.CLOSING.unlink(missing_ok=True)
            with contextlib.suppress(slurm.SlurmError):
                operators.allow_scheduling(True)
            self._stopping.release()

    def _power_off(self, cluster: Descriptor, why: str) -> None:
        """The workers go first, since they cost the most and the archive is filled from the state volume."""
        login, *workers = (node.name for node in cluster.nodes)
        with contextlib.suppress(OSError):
            unsent_notes.await_uploads(cluster)
        power_control.off(cluster, workers)
        _await(lambda: not any(map(uptime.is_on, workers)), 30)
        words: dict[str, Any] = {"why": why, "kept": None}
        try:
            if why != "teardown" and _teardown_is_ordered() and not slurm.active():  # Its job has just been canceled.
                why = words["why"] = "teardown"
            if why == "teardown":
                words["kept"], words["whole"] = _save_for_teardown(cluster), True
            elif cluster.archive:
                archive.save_all(cluster)
        except Exception as error:  # Whatever has gone wrong, the nodes must stop, and the disk must stay.
            words["kept"] = f"saving to the archive failed: {error}"
        if unsent := _unsent(cluster):
            words |= {"unsent": True, "kept": words["kept"] or unsent}
        with contextlib.suppress(OSError), stop_requests.changing() as standing:
            if not layout.INTERRUPTION.exists():  # EC2 will start this node again, and it must then stop again.
                standing |= {"stop": None, "teardown": [], "permits": []}
        try:
            _leave_words(cluster, words)
        except TpiError as error:
            power_control.log(error)
        self._announcer.finish(cluster)
        power_control.off(cluster, workers)  # Again, for any that was still starting.
        power_control.keep_off(cluster, _with_uploads(cluster) if unsent else [])
        power_control.off(cluster, [login])


def _is_moving_files() -> bool:
    """A backup only puts a stop off. Were it activity, one that is tried every hour could keep a cluster on."""
    return activity.is_transferring() or backups.is_busy()


def _await(condition: Callable[[], bool], within: float) -> None:
    deadline = time.monotonic() + within
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.3)


def _leave_words(cluster: Descriptor, words: dict[str, Any]) -> None:
    reading = usage.meters(cluster, time.time())
    spent = usage.rounded(usage.total(reading["spans"]).dollars)
    facts: dict[str, Any] = {"at": int(time.time()), "spent": spent, "budget": cluster.spending.get("budget")}
    if (standing := usage.standing(reading)).seconds:
        facts["standing"] = list(map(usage.rounded, [standing.dollars, *usage.standing_rates(reading["charges"])]))
    power_control.leave_words(cluster, {"format": FORMAT} | words | facts)


def _unsent(cluster: Descriptor) -> str | None:
    try:
        return unsent_notes.describe(unsent_notes.read(cluster))
    except (OSError, ValueError) as error:
        return f"it cannot tell what its nodes have yet to upload: {error}"


def _with_uploads(cluster: Descriptor) -> list[str]:
    try:
        return list(unsent_notes.read(cluster))
    except (OSError, ValueError):
        return [node.name for node in cluster.nodes]


def note_operators_stop(cluster: Descriptor) -> str | None:
    """Once the workers are off. Leaves word of any files that are not in their bucket, and names them."""
    if unsent := _unsent(cluster):
        _leave_words(cluster, {"why": "operator", "kept": unsent, "unsent": True})
    return unsent


def _operator_is_stopping_it(booted: float) -> bool:
    words = read_json(layout.LAST_WORDS)
    return bool(words and words["why"] == "operator" and words["at"] > max(booted, time.time() - 600))


def _teardown_is_ordered() -> bool:
    return any(order["not_before"] <= time.time() for order in stop_requests.read()["teardown"])


def _end_jobs(reason: str | None) -> None:
    """Those that wait stay in the queue. With no controller to ask, the nodes are stopped all the same."""

    def running() -> list[str]:
        return [job.slurm_id for job in slurm.active() if job.nodes]

    for _attempt in range(6):
        try:
            operators.allow_scheduling(False)
            operators.cancel_running(running(), reason)
            _await(lambda: not running(), _JOBS_END_WITHIN)
            return
        except slurm.SlurmError as error:
            power_control.log(error)
            time.sleep(10)


def _save_for_teardown(cluster: Descriptor) -> str | None:
    """Gives why the cluster must not be destroyed unasked."""
    if not cluster.archive:
        return "it no longer has an archive"
    activity.end_sessions(_SESSIONS_END_WITHIN)
    unsaved = archive.save_everything(cluster, [order["job"] for order in stop_requests.read()["teardown"]])
    if strays := unsaved_data.strays():
        unsaved = unsaved or f"it has what is in no home or job: {text.some(strays, 2)}"
    return _unfinished(cluster) or unsaved


def _unfinished(cluster: Descriptor) -> str | None:
    jobs = {job.name if records.JOB_ID.fullmatch(job.name) else job.slurm_id for job in slurm.active()}
    for user in unsaved_data.users():
        jobs |= {job for job in unsaved_data.jobs_of(user) if not archive_status.has(cluster, user, job)}
    return f"it had jobs that could not start: {text.some(sorted(jobs), 2)}" if jobs else None
