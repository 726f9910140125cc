"""Stopping the whole cluster from its login node, so that nothing is lost. `auto_stop` decides when."""

import logging
import time
from collections.abc import Callable

from tpi import text
from tpi.errors import TpiError
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.stopping import Cause
from tpi.node import slurm
from tpi.node.daemon import activity, archive, scheduling, stop_reason, stop_requests
from tpi.node.jobs import archive_status, records, unsaved_data
from tpi.node.metering import uptime
from tpi.node.providers import registry
from tpi.node.storage import unsent_notes

log = logging.getLogger(__name__)

_JOBS_END_WITHIN = 7200  # Saving large outputs takes time, but a job on a hung node never ends.
_WORKERS_STOP_WITHIN = 30
_SESSIONS_END_WITHIN = 15


def end_jobs(reason: str | None) -> None:
    """Cancel the running jobs, and wait for them. Those that wait stay in the queue.

    This gives up if Slurm's controller does not answer, since the nodes must be stopped all the same.
    """

    def running() -> list[str]:
        return [job.slurm_id for job in slurm.active() if job.nodes]

    for _attempt in range(6):
        try:
            scheduling.set_enabled(False)
            scheduling.cancel_running(running(), reason)
            _wait_until(lambda: not running(), _JOBS_END_WITHIN)
            return
        except slurm.SlurmError as error:
            log.warning("The jobs cannot be ended: %s", error)
            time.sleep(10)


def power_off(cluster: Descriptor, why: Cause, last_call: Callable[[Descriptor], None]) -> None:
    """Switch off the workers, fill the archive, publish why, and switch off this node.

    The workers go first, since they cost the most and the archive is filled from the state volume.
    `last_call` runs when only the switching off is left.
    """
    provider = registry.for_cluster(cluster)
    login, *workers = (node.name for node in cluster.nodes)
    try:
        unsent_notes.await_uploads(cluster)
    except (TpiError, OSError) as error:
        log.warning("Uploads are not waited for: %s", error)
    provider.switch_off(workers)
    _wait_until(lambda: not any(map(uptime.is_on, workers)), _WORKERS_STOP_WITHIN)

    kept, whole = None, False
    try:
        if why != "teardown" and stop_requests.is_teardown_due() and not slurm.active():
            why = "teardown"  # Its job has just been canceled.
        if why == "teardown":
            kept, whole = _save_for_teardown(cluster), True
        elif cluster.archive:
            archive.save_all(cluster)
    except Exception as error:  # Whatever has gone wrong, the nodes must stop, and the disk must stay.
        log.exception("Saving to the archive failed.")
        kept = f"saving to the archive failed: {error}"
    unsent = stop_reason.describe_unsent(cluster)

    _clear_requests()
    try:
        stop_reason.publish(cluster, why, kept or unsent, whole=whole, unsent=bool(unsent))
    except TpiError as error:
        log.warning("The reason for the stop cannot be published: %s", error)
    last_call(cluster)
    provider.switch_off(workers)  # Again, for any that was still starting.
    provider.keep_workers_off(_nodes_with_uploads(cluster) if unsent else [])
    provider.switch_off([login])


def _wait_until(condition: Callable[[], bool], within: float) -> None:
    deadline = time.monotonic() + within
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.3)


def _clear_requests() -> None:
    if layout.INTERRUPTION.exists():  # The cloud will start this node again, and it must then stop again.
        return
    try:
        stop_requests.clear()
    except (TpiError, OSError) as error:
        log.warning("The requests to stop cannot be cleared: %s", error)


def _nodes_with_uploads(cluster: Descriptor) -> list[str]:
    try:
        return list(unsent_notes.read(cluster))
    except (TpiError, OSError):  # The stop's reason says so.
        return [node.name for node in cluster.nodes]


def _save_for_teardown(cluster: Descriptor) -> str | None:
    """Save everything. Gives why the cluster must not be destroyed unasked, if anything is left."""
    if not cluster.archive:
        return "it no longer has an archive"
    activity.end_sessions(_SESSIONS_END_WITHIN)
    unsaved = archive.save_everything(cluster, [request["job"] for request in stop_requests.read()["teardown"]])
    if strays := unsaved_data.strays():
        unsaved = unsaved or f"it has what is in no home or job: {text.some(strays, 2)}"
    return _describe_unfinished(cluster) or unsaved


def _describe_unfinished(cluster: Descriptor) -> str | None:
    jobs = {job.name if records.JOB_ID.fullmatch(job.name) else job.slurm_id for job in slurm.active()}
    for user in unsaved_data.users():
        jobs |= {job for job in unsaved_data.jobs_of(user) if not archive_status.has(cluster, user, job)}
    return f"it had jobs that could not start: {text.some(sorted(jobs), 2)}" if jobs else None
