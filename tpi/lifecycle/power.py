"""Stopping and starting clusters. Neither is an update: power is no part of a stack."""

import logging
import time

from tpi import providers, text
from tpi.clusters import (
    activity,
    budget,
    known,
    meter_readings,
    pending_uploads,
    permissions,
    readiness,
    status,
    stop_reason,
)
from tpi.clusters.cluster_info import ClusterInfo
from tpi.errors import TpiError, Unreachable
from tpi.formats import storage_descriptor
from tpi.formats.descriptor import Descriptor
from tpi.formats.operator_verbs import (
    AWAIT_UPLOADS,
    CANCEL_RUNNING,
    SCHEDULING,
    UNSENT_UPLOADS,
    ActiveJob,
    CancelRunningRequest,
    SchedulingRequest,
)
from tpi.formats.stopping import NOTE_STOP, ORDER_STOP, OrderStopRequest, StopRequests
from tpi.formats.storage_descriptor import Storage
from tpi.formats.usage import Reading
from tpi.formats.wire import Empty
from tpi.lifecycle import cost_estimate, edits, updates
from tpi.node.jobs.records import JOB_ID
from tpi.providers.machines import Machines
from tpi.remote import keys, session, ssh
from tpi.text import Confirm, Say
from tpi.workspace.folder import Workspace

log = logging.getLogger(__name__)


def _running(jobs: list[ActiveJob]) -> list[ActiveJob]:
    return [job for job in jobs if job["nodes"]]


def assess_stop(cluster: Descriptor) -> list[str]:
    """Raise if a cluster cannot be stopped, and else give a warning if that would cancel jobs."""
    providers.machines_of(cluster).require_stoppable()
    try:
        jobs = _running(activity.jobs(cluster))
    except Unreachable as error:
        return [f"Cannot tell whether '{cluster.id}' is running jobs. {error}"]
    if not jobs:
        return []
    fate = "They are canceled, and their outputs saved."
    if not all(JOB_ID.fullmatch(job["name"]) for job in jobs):
        fate += " Those of sbatch get time to checkpoint, and go back in the queue if they allow it."
    return [f"'{cluster.id}' has {activity.describe_jobs(jobs)}. {fate}"]


def stop(workspace: Workspace, cluster_id: str, confirm: Confirm, say: Say) -> ClusterInfo:
    """Power a cluster off, asking first if it is running jobs. Homes, outputs and queued jobs stay."""
    cluster = status.require_up(workspace, cluster_id, to="stop it")
    if warnings := assess_stop(cluster):
        confirm("\n".join([*warnings, f"Stop '{cluster_id}'?"]))
    return stop_agreed(workspace, cluster, bool(warnings), say)


def stop_agreed(workspace: Workspace, cluster: Descriptor, may_cancel: bool, say: Say) -> ClusterInfo:
    """Power the workers off, and then the login node. `may_cancel` says that the user has agreed to end its jobs."""
    machines, login = providers.machines_of(cluster), cluster.login.name
    with updates.lock_stack(workspace, cluster.id):
        running = machines.running()
        login_is_on = running.get(login, False)
        # An ephemeral node that is not running may be stuck, and yet start.
        on = [name for name in running if running[name] or cluster.traits.ephemeral_nodes]
        if login_is_on:
            try:
                _end_jobs(cluster, may_cancel, say)
            except Unreachable as error:
                if not may_cancel:
                    raise
                log.warning("Cannot end the jobs of '%s': %s", cluster.id, error)
            _await_uploads(cluster, say)
        machines.stop([name for name in on if name != login])
        reading = _before_the_last_node(workspace, cluster, say) if login_is_on else None
        read_at = time.time()
        with_uploads = _with_uploads(cluster, login_is_on) if machines.may_release_workers else []
        machines.stop([name for name in on if name == login])
        if reading:
            meter_readings.save_at_stop(reading, workspace, read_at)
        machines.keep_stopped(cluster, with_uploads, say)
    ssh.close_sockets(cluster.uuid)
    say(f"{cluster.id}: {status.STOPPED}{cost_estimate.still_billing(status.find_stack(workspace, cluster.id))}")
    return status.info(workspace, cluster.id)


def _end_jobs(cluster: Descriptor, may_cancel: bool, say: Say) -> None:
    """Turn scheduling off, and cancel what runs. Slurm's controller turns it on again when it next starts."""
    activity.ask(cluster, SCHEDULING, SchedulingRequest(enabled=False))
    try:
        jobs = _running(activity.jobs(cluster))
        if jobs and not may_cancel:
            raise TpiError(f"'{cluster.id}' has just begun {activity.describe_jobs(jobs)}. It was not stopped.")
        # Or a teardown would take the cluster as it next starts.
        activity.ask(cluster, ORDER_STOP, OrderStopRequest(after=None))
        if jobs:
            activity.ask(cluster, CANCEL_RUNNING, CancelRunningRequest(slurm_ids=[job["slurm_id"] for job in jobs]))
            edits.await_jobs(cluster, _running, say)
    except BaseException:
        activity.ask(cluster, SCHEDULING, SchedulingRequest(enabled=True))
        raise


def _await_uploads(cluster: Descriptor, say: Say) -> None:
    """Give uploads a bounded time. Nothing here keeps the cluster from stopping, since its disks stay."""
    try:
        if unsent := pending_uploads.unsent(cluster):
            say(f"Waiting: {unsent}.")
            activity.ask(cluster, AWAIT_UPLOADS, Empty())
    except TpiError as error:
        log.warning("Cannot wait for the uploads of '%s': %s", cluster.id, error)


def _before_the_last_node(workspace: Workspace, cluster: Descriptor, say: Say) -> Reading | None:
    """Do what takes the login node, now that the workers are off. Gives the meter's reading, if it can be had."""
    try:
        activity.fill_archive(cluster)
    except TpiError as error:
        say(f"warning: {error} They stay on its disk.")
    if cluster.mounts:
        try:
            if unsent := activity.ask(cluster, NOTE_STOP, Empty())["unsent"]:
                say(f"warning: {unsent}. The uploads go on after `tpi cluster start {cluster.id}`.")
        except TpiError as error:
            log.warning("Cannot tell whether '%s' has files to upload: %s", cluster.id, error)
    return meter_readings.save_latest(cluster, workspace)


def _with_uploads(cluster: Descriptor, login_is_on: bool) -> list[str]:
    """The nodes whose disks may have files that are in no bucket yet. Only the login node can rule that out."""
    if not pending_uploads.writable_buckets(cluster):
        return []
    if login_is_on:
        try:
            return list(activity.ask(cluster, UNSENT_UPLOADS, Empty())["unsent"])
        except TpiError as error:
            log.warning("Cannot tell which nodes of '%s' have files to upload: %s", cluster.id, error)
    return [node.name for node in cluster.nodes]


def stop_after(cluster_id: str, seconds: float | None) -> StopRequests:
    """Have a cluster stop itself, whatever becomes of this machine. None withdraws that, and any teardown."""
    cluster = known.by_id(cluster_id)
    if why := cluster.spending.get("unstoppable"):
        raise TpiError(f"'{cluster_id}' cannot stop itself: {why}.")
    person = keys.as_person(cluster)
    route = permissions.as_root(cluster) or ssh.Route(cluster, person)  # Which the cluster refuses, and says who can.
    return session.ask(route, ORDER_STOP, OrderStopRequest(after=seconds, user=person.user))["orders"]


def start(workspace: Workspace, cluster_id: str, say: Say) -> ClusterInfo:
    """Start the nodes that are off, apply what they missed, and wait until Slurm has them all."""
    cluster = status.require_up(workspace, cluster_id, to="start it")
    machines, names = providers.machines_of(cluster), [node.name for node in cluster.nodes]
    with updates.lock_stack(workspace, cluster_id):
        running = machines.running(names)
        if missing := [name for name in names if name not in running]:
            raise TpiError(f"{text.some(missing)} no longer exists. `tpi cluster replace {missing[0]}` makes it again.")
        if not running[cluster.login.name]:
            budget.require_unspent(cluster, stop_reason.read(cluster))
        _reattach_bucket_servers(cluster)
        interrupted = machines.interrupted(cluster, say)
        off = [name for name in names if not running[name] and name not in interrupted]
        refusal, left_off = None, list[str]()
        if off:
            cluster, refusal = _power_on(workspace, cluster, machines, off, say)
        if refusal:
            left_off = [name for name, is_on in machines.running(names).items() if not is_on]
        if status.is_behind(status.find_stack(workspace, cluster_id)):
            say("Applying what changed while it was stopped.")
            updates.up(workspace, cluster_id, say)
            cluster = status.require_up(workspace, cluster_id)
        workers = [node.name for node in cluster.workers if node.name not in (*interrupted, *left_off)]
        stop_requests = readiness.await_workers(cluster, workers)
        if off:
            protected = status.find_stack(workspace, cluster_id).is_protected
            if protected != stop_requests["protected"]:
                activity.send_protection(cluster, protected)
        if cluster.login.name not in off:  # A stop may have been killed halfway.
            activity.ask(cluster, SCHEDULING, SchedulingRequest(enabled=True))
    if refusal:
        raise TpiError(
            f"{refusal}\n'{cluster_id}' runs without {text.some(left_off)}. "
            f"`tpi cluster start {cluster_id}` tries again."
            f"{cost_estimate.still_billing(status.find_stack(workspace, cluster_id))}"
        )
    started = status.info(workspace, cluster_id)
    say(f"{cluster_id}: {started['status']}")
    return started


def _reattach_bucket_servers(cluster: Descriptor) -> None:
    """Make the S3 servers that tpi runs itself reachable again from the cluster's nodes."""
    for mount in cluster.mounts + cluster.private_buckets:
        if mount["backing"] == storage_descriptor.SERVER:
            try:
                providers.backing_of(Storage.from_json(mount)).attach(cluster.uuid, cluster.site)
            except TpiError as error:  # Storage that was detached while the cluster slept may be gone.
                log.warning("Cannot attach '%s' to '%s': %s", mount["id"], cluster.id, error)


def _power_on(
    workspace: Workspace, cluster: Descriptor, machines: Machines, nodes: list[str], say: Say
) -> tuple[Descriptor, TpiError | None]:
    """Start these nodes, and launch again those that a stop gave up.

    Gives the cluster as it then is, and why some workers stay off, if any do. The others bill, so they are put to use.
    """
    refusal = None
    try:
        try:
            machines.start(nodes)
        except TpiError as error:
            running = machines.running(nodes)
            if not running.get(cluster.login.name) or all(running.values()) or not any(map(running.get, nodes)):
                raise
            refusal = error
        if released := machines.released(cluster):
            say(f"Launching {text.some(released)} again.")
            updates.up(workspace, cluster.id, say, "--refresh")
            cluster = status.require_up(workspace, cluster.id)
    except TpiError as error:
        raise TpiError(f"{error}{cost_estimate.still_billing(status.find_stack(workspace, cluster.id))}") from None
    machines.forget_released()
    return cluster, refusal
