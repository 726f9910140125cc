"""Destroying what is left of clusters that have torn themselves down, or reminding people that it still bills.

A cluster can only stop itself, so this runs after other commands, whenever `pending_teardowns` lists any.
"""

import logging
import time

from tpi import providers
from tpi.clusters import activity, known, pending_teardowns, status, stop_reason
from tpi.errors import TpiError, Unreachable, deletion_protection_error
from tpi.formats import plain_jobs
from tpi.formats.descriptor import Descriptor
from tpi.formats.status_verbs import NODES
from tpi.formats.wire import Empty
from tpi.jobs import archived_homes, archives, index
from tpi.lifecycle import cluster_stacks, cost_estimate
from tpi.lifecycle.destroy_checks import Loss
from tpi.remote import keys
from tpi.text import Say
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

log = logging.getLogger(__name__)

_STOPS_WITHIN = 300  # Seconds for which a command waits for a teardown. Large homes take longer to archive.
_HALTS_WITHIN = 30  # And for a cluster that has stopped answering to be off.


def clean_up(say: Say, *, finish: bool = False, job: str | None = None, wait: bool = False) -> None:
    """Say what each teardown has left. This follows another command, and so never fails.

    An operator destroys it instead: all with `finish`, and else the one that `job` ordered, which is waited for.
    `wait` also waits for one that this process ordered.
    """
    for uuid in pending_teardowns.watched():
        try:
            _clean_up_one(uuid, say, finish, job, wait)
        except (TpiError, OSError) as error:  # No credentials in this shell, say.
            log.warning("Cannot look after the teardown of cluster %s: %s", uuid, error)


def _clean_up_one(uuid: str, say: Say, finish: bool, job: str | None, wait: bool) -> None:
    root = pending_teardowns.workspace_root(uuid)
    workspace, cluster = Workspace.around(root) if root else None, known.by_uuid(uuid)
    if not workspace or not cluster:
        if workspace and (stack := _half_destroyed(workspace, uuid)):
            _remind_of_destroy(stack, say)
        else:
            pending_teardowns.unwatch(uuid)
        return
    is_operator = keys.is_admin(cluster)
    is_awaited = (job and _cluster_uuid_of(job) == uuid) or (wait and uuid in pending_teardowns.ordered_here)
    if is_operator and is_awaited:
        _await_stop(cluster, job, say)
    if any(providers.machines_of(cluster).running().values()):
        return
    if is_operator and (finish or job) and _destroy_if_torn_down(workspace, cluster, job, say):
        return
    _remind(workspace, cluster, say)


def _half_destroyed(workspace: Workspace, uuid: str) -> stacks.Stack | None:
    """A destroy removes a cluster's descriptor long before the last thing that bills."""
    unfinished = (stack for stack in stacks.read(workspace).values() if not stack.is_complete)
    return next((stack for stack in unfinished if stack.identity.get("uuid") == uuid), None)


def _remind_of_destroy(stack: stacks.Stack, say: Say) -> None:
    if not stack.updating:
        remedy = f"`tpi cluster destroy {stack.name}` tries again"
        say(f"'{stack.name}' is only partly destroyed. {remedy}.{cost_estimate.still_billing(stack)}")


def _cluster_uuid_of(job: str) -> str | None:
    pushed = None if plain_jobs.parse_id(job) else index.find(job)
    return pushed.uuid if pushed else index.seen.get(job)


def _await_stop(cluster: Descriptor, job: str | None, say: Say) -> None:
    """Wait while nothing but its own work keeps a cluster from stopping for a teardown: `job`'s, or any."""
    began = last_answer = time.monotonic()
    is_waiting = False
    while activity.is_on(cluster) and time.monotonic() < min(began + _STOPS_WITHIN, last_answer + _HALTS_WITHIN):
        try:
            is_due = _is_tearing_down(cluster, job)
        except Unreachable:
            time.sleep(1)
            continue
        except TpiError:  # Slurm goes down before sshd does.
            is_due = is_waiting
        if not is_due:
            return
        if not is_waiting:
            say(f"Waiting for '{cluster.id}' to tear itself down. After Ctrl-C it still stops, and its disks stay.")
        last_answer, is_waiting = time.monotonic(), True
        time.sleep(1)
    if is_waiting and activity.is_on(cluster):
        say(f"'{cluster.id}' is still being archived. Once it has stopped, `tpi cluster destroy {cluster.id}` ends it.")


def _is_tearing_down(cluster: Descriptor, job: str | None) -> bool:
    """Whether a cluster is stopping itself, or has a teardown that is due and no job left to wait for."""
    reply = activity.ask(cluster, NODES, Empty())
    due = [order for order in reply["orders"]["teardown"] if order["not_before"] <= time.time()]
    if any(job in (None, order["job"]) for order in due) and not activity.jobs(cluster):
        return True
    return reply.get("closing", False)


def _destroy_if_torn_down(workspace: Workspace, cluster: Descriptor, job: str | None, say: Say) -> bool:
    """Destroy a stopped cluster if it tore itself down, and with `job`, only if it did so for that job."""
    if not stop_reason.awaits_destroy(stop_reason.read(cluster)):
        return False
    try:
        archived = archives.archive_of(cluster)
        if job and not archived.is_torn_down_for(job):
            return False
        say(f"'{cluster.id}' has torn itself down, and its jobs are in the archive. Destroying what is left.")
        for line in archived_homes.describe_teardown(archived):
            say(line)
        destroy(workspace, cluster, say)
    except TpiError as error:
        say(f"warning: {error}")
        return False
    return True


def destroy(workspace: Workspace, cluster: Descriptor, say: Say) -> None:
    """Destroy, without asking, a cluster whose jobs are all in its archive, or that has had none."""
    stack = status.find_stack(workspace, cluster.id)
    if stack.identity.get("uuid") == cluster.uuid:
        if stack.is_protected:
            raise deletion_protection_error("cluster", cluster.id)
        cluster_stacks.destroy_agreed(workspace, stack, Loss([], {}), say)
    pending_teardowns.unwatch(cluster.uuid)


def _remind(workspace: Workspace, cluster: Descriptor, say: Say) -> None:
    """Say what a teardown has left of a stopped cluster."""
    reason = stop_reason.read(cluster)
    if reason and stop_reason.is_teardown(reason):
        billing = "; ".join(status.still_billing(status.find_stack(workspace, cluster.id)))
        say(f"'{cluster.id}' is stopped: {stop_reason.explain(cluster, reason)}.\nStill billing: {billing}.")
