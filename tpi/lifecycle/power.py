"""Stopping and starting clusters. Neither is an update: power is no part of a stack."""

import contextlib
import time
from typing import Any

from tpi import providers, text
from tpi.clusters import activity, known, meter_readings, pending_uploads, permissions, readiness, status, stop_reason
from tpi.errors import TpiError, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.formats.storage_descriptor import Storage
from tpi.lifecycle import cost_estimate, edits, updates
from tpi.node.metering.usage import Reading
from tpi.remote import keys, session, ssh
from tpi.text import Confirm, Say
from tpi.workspace.folder import Workspace


def _running(jobs: list[activity.Job]) -> list[activity.Job]:
    return [job for job in jobs if job["nodes"]]


def assess_stop(cluster: Descriptor) -> list[str]:
    """What a stop would disturb."""
    providers.machines_of(cluster).require_stoppable()
    try:
        jobs = _running(activity.jobs(cluster))
    except Unreachable as error:
        return [f"Cannot tell whether '{cluster.id}' is running jobs. {error}"]
    return [f"'{cluster.id}' has {activity.summary(jobs)}. They are canceled, and their outputs saved."] * bool(jobs)


def stop(workspace: Workspace, cluster_id: str, confirm: Confirm, say: Say) -> status.Cluster:
    """Homes, outputs and queued jobs stay."""
    cluster = status.require_up(workspace, cluster_id, to="stop it")
    if warnings := assess_stop(cluster):
        confirm("\n".join([*warnings, f"Stop '{cluster_id}'?"]))
    return stop_agreed(workspace, cluster, bool(warnings), say)


def stop_agreed(workspace: Workspace, cluster: Descriptor, may_cancel: bool, say: Say) -> status.Cluster:
    provider = providers.machines_of(cluster)
    with updates.exclusive(workspace, cluster.id):
        running = provider.running()
        # A stuck pod may yet start.
        on = [name for name in running if running[name] or cluster.traits.ephemeral_nodes]
        if running.get(cluster.login.name):
            with contextlib.suppress(*[Unreachable] * may_cancel):
                _end_jobs(cluster, may_cancel, say)
            _await_uploads(cluster, say)
        provider.stop([name for name in on if name != cluster.login.name])
        reading = _before_the_last_node(workspace, cluster, say) if running.get(cluster.login.name) else None
        read_at = time.time()
        with_uploads = (
            _with_uploads(cluster, running.get(cluster.login.name, False)) if provider.may_release_workers else []
        )
        provider.stop([name for name in on if name == cluster.login.name])
        if reading:
            meter_readings.close(reading, workspace, read_at)
        provider.keep_stopped(cluster, with_uploads, say)
    ssh.close_sockets(cluster.uuid)
    say(f"{cluster.id}: {status.STOPPED}{cost_estimate.still_billing(status.find_stack(workspace, cluster.id))}")
    return status.info(workspace, cluster.id)


def _with_uploads(cluster: Descriptor, login_is_on: bool) -> list[str]:
    """The nodes whose disks may have files that are in no bucket yet. Only the login node can rule that out."""
    if not any(mount["type"] == "object" and not mount["read_only"] for mount in cluster.mounts):
        return []
    everyone = [node.name for node in cluster.nodes]
    try:
        return list(activity.ask(cluster, "unsent-uploads")["unsent"]) if login_is_on else everyone
    except TpiError:
        return everyone


def _await_uploads(cluster: Descriptor, say: Say) -> None:
    """For a bounded time. Nothing here keeps the cluster from stopping, since its disks stay."""
    with contextlib.suppress(TpiError):
        if unsent := pending_uploads.unsent(cluster):
            say(f"Waiting: {unsent}.")
            activity.ask(cluster, "await-uploads")


def _before_the_last_node(workspace: Workspace, cluster: Descriptor, say: Say) -> Reading | None:
    try:
        activity.fill_archive(cluster)
    except TpiError as error:
        say(f"warning: {error} They stay on its disk.")
    with contextlib.suppress(TpiError):
        if cluster.mounts and (unsent := activity.ask(cluster, "note-stop")["unsent"]):
            say(f"warning: {unsent}. The uploads go on after `tpi cluster start {cluster.id}`.")
    return meter_readings.save_latest(cluster, workspace)


def stop_after(cluster_id: str, seconds: float | None) -> dict[str, Any]:
    """Have a cluster stop itself, whatever becomes of this machine. None withdraws that, and any teardown."""
    cluster = known.by_id(cluster_id)
    if why := cluster.spending.get("unstoppable"):
        raise TpiError(f"'{cluster_id}' cannot stop itself: {why}.")
    person = keys.as_person(cluster)
    route = permissions.as_root(cluster) or ssh.Route(cluster, person)  # Which the cluster refuses, and says who can.
    return dict(session.call(route, "order-stop", after=seconds, user=person.user)["orders"])


def _end_jobs(cluster: Descriptor, may_cancel: bool, say: Say) -> None:
    """Slurm's controller forgets that scheduling was off when it starts again."""
    activity.ask(cluster, "scheduling", enabled=False)
    try:
        if (jobs := _running(activity.jobs(cluster))) and not may_cancel:
            raise TpiError(f"'{cluster.id}' has just begun {activity.summary(jobs)}. It was not stopped.")
        activity.ask(cluster, "order-stop", after=None)  # Or a teardown would take the cluster as it next starts.
        if jobs:
            activity.ask(cluster, "cancel-running", slurm_ids=[job["slurm_id"] for job in jobs])
            edits.await_jobs(cluster, _running, say)
    except BaseException:
        activity.ask(cluster, "scheduling", enabled=True)
        raise


def start(workspace: Workspace, cluster_id: str, say: Say) -> status.Cluster:
    """Start the nodes that are off, apply what they missed, and wait until Slurm has them all."""
    cluster = status.require_up(workspace, cluster_id, to="start it")
    provider, names = providers.machines_of(cluster), [node.name for node in cluster.nodes]
    with updates.exclusive(workspace, cluster_id):
        running = provider.running(names)
        if missing := [name for name in names if name not in running]:
            raise TpiError(f"{text.some(missing)} no longer exists. `tpi cluster replace {missing[0]}` makes it again.")
        if not running[cluster.login.name]:
            stop_reason.require_budget(cluster, stop_reason.read(cluster))
        for mount in (mount for mount in cluster.mounts + cluster.private_buckets if mount["backing"] == "server"):
            with contextlib.suppress(TpiError):  # Storage that was detached while the cluster slept may be gone.
                providers.backing_of(Storage.from_json(mount)).attach(cluster.uuid, cluster.site)
        interrupted = provider.interrupted(cluster, say)
        if off := [name for name in names if not running[name] and name not in interrupted]:
            try:
                provider.start(off)
                if released := provider.released(cluster):
                    say(f"Launching {text.some(released)} again.")
                    updates.up(workspace, cluster_id, say, "--refresh")
                    cluster = status.require_up(workspace, cluster_id)
            except TpiError as error:
                raise TpiError(
                    f"{error}{cost_estimate.still_billing(status.find_stack(workspace, cluster_id))}"
                ) from None
            provider.forget_released()
        if status.is_behind(status.find_stack(workspace, cluster_id)):
            say("Applying what changed while it was stopped.")
            updates.up(workspace, cluster_id, say)
            cluster = status.require_up(workspace, cluster_id)
        orders = readiness.await_workers(
            cluster, [node.name for node in cluster.workers if node.name not in interrupted]
        )
        if off and (protected := status.find_stack(workspace, cluster_id).is_protected) != orders["protected"]:
            activity.tell_protection(cluster, protected)
        if cluster.login.name not in off:  # A stop may have been killed halfway.
            activity.ask(cluster, "scheduling", enabled=True)
    shown = status.info(workspace, cluster_id)
    say(f"{cluster_id}: {shown['status']}")
    return shown
