"""Dealing with a bad node."""

import contextlib
import getpass
from collections.abc import Iterator
from typing import Any

from tpi import providers
from tpi.clusters import activity, known, pending_uploads, readiness, status
from tpi.errors import REST_IS_UPDATED, BadInput, TpiError, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.lifecycle import edits, updates
from tpi.remote import ssh
from tpi.spec.stack_file import StackFile
from tpi.text import Say
from tpi.workspace.folder import Workspace

FOR_REPAIR = "tpi:repair"

Node = dict[str, Any]


def _find(workspace: Workspace, name: str, *, worker: bool = False) -> Descriptor:
    known.refreshed(workspace)
    cluster, node = known.with_node(name)
    if name != node:
        raise BadInput(f"'{name}' is not a node's name. Name one such as {cluster.workers[0].name}.")
    if worker and not cluster.node(node).worker:
        raise BadInput(f"{name} runs no jobs, so there is nothing to drain or resume.")
    return status.require_up(workspace, cluster.id, to="drain, resume, reboot or replace its nodes")


def _shown(workspace: Workspace, cluster: Descriptor, name: str) -> Node:
    (node,) = (node for node in status.info(workspace, cluster.id)["nodes"] if node["name"] == name)
    return {"id": name, "cluster": cluster.id, **node}


def drain(workspace: Workspace, name: str, say: Say, *, reason: str | None = None, wait: bool = False) -> Node:
    """Its jobs run on, and it gets no other until it is resumed: not after a restart, nor after an update."""
    cluster = _find(workspace, name, worker=True)
    reason = (reason or "").strip() or f"drained by {getpass.getuser()}"
    activity.ask(cluster, "drain", nodes=[name], reason=reason, override=True)
    if wait:
        edits.await_jobs(cluster, lambda jobs: activity.on_nodes(jobs, [name]), say)
    return _shown(workspace, cluster, name)


def _stays_out(cluster: Descriptor, name: str) -> str:
    return f"{name} has missed an update, and takes no job until `tpi cluster start {cluster.id}` has updated it."


def resume(workspace: Workspace, name: str) -> Node:
    cluster = _find(workspace, name, worker=True)
    if name in status.missed(status.find_stack(workspace, cluster.id)):
        raise TpiError(_stays_out(cluster, name))
    if activity.ask(cluster, "resume", nodes=[name])["resumed"] and activity.is_on(cluster, name):
        with contextlib.suppress(Unreachable):
            activity.ask(cluster, "worker-ready", on=name)
            readiness.await_workers(cluster, [name])
    return _shown(workspace, cluster, name)


@contextlib.contextmanager
def _out_of_service(
    workspace: Workspace, cluster: Descriptor, name: str, say: Say, wait: bool, force: bool, *, disk_goes: bool = False
) -> Iterator[None]:
    """Drained and idle inside. A node that an operator had drained stays so afterwards."""
    if not cluster.node(name).worker or not activity.is_on(cluster, cluster.login.name):
        with contextlib.suppress(Unreachable):  # Which is why a login node is replaced.
            pending_uploads.require_sent(cluster, [name] * disk_goes)
        yield
        return
    with contextlib.suppress(*[Unreachable] * force):
        activity.ask(cluster, "drain", nodes=[name], reason=FOR_REPAIR)
        try:
            if wait:
                edits.await_jobs(cluster, lambda jobs: activity.on_nodes(jobs, [name]), say)
            elif not force and (jobs := activity.on_nodes(activity.jobs(cluster), [name])):
                raise TpiError(f"{name} has {activity.summary(jobs)}. --wait lets them end, and --force kills them.")
            pending_uploads.require_sent(cluster, [name] * disk_goes)
        except BaseException:
            activity.ask(cluster, "resume", nodes=[name], reason=FOR_REPAIR)
            raise
    try:
        yield
    except TpiError as error:
        if REST_IS_UPDATED in str(error):  # It may be another node that was not reached.
            activity.ask(cluster, "resume", nodes=[name], reason=FOR_REPAIR)
        raise
    cluster = known.by_uuid(cluster.uuid) or cluster  # Another machine may have another address and key.
    if name in status.missed(status.find_stack(workspace, cluster.id)):
        say(_stays_out(cluster, name))
    else:
        readiness.await_workers(cluster, [name])
    activity.ask(cluster, "resume", nodes=[name], reason=FOR_REPAIR)


def reboot(workspace: Workspace, name: str, say: Say, *, wait: bool = False, force: bool = False) -> Node:
    cluster = _find(workspace, name)
    if (not activity.is_on(cluster, cluster.login.name) and name != cluster.login.name) or not activity.is_on(cluster):
        raise TpiError(f"'{cluster.id}' is stopped. `tpi cluster start {cluster.id}` starts it.")
    with _out_of_service(workspace, cluster, name, say, wait, force):
        say(f"Rebooting {name}.")
        providers.machines_of(cluster).reboot(cluster, name)
    if name == cluster.login.name:
        readiness.await_workers(cluster, [])
    return _shown(workspace, cluster, name)


def replace(
    workspace: Workspace, name: str, say: Say, *, host: str | None = None, wait: bool = False, force: bool = False
) -> Node:
    """Another machine takes the node's name. Homes and jobs are on the state volume, and stay."""
    cluster = _find(workspace, name)
    if host and force:
        raise BadInput("--force does not go with --host. Use --wait, or cancel the node's jobs.")
    if host:
        edits.change(workspace, cluster.id, lambda file: _with_host(file, cluster, name, host), say, wait=wait)
        return _shown(workspace, cluster, name)
    provider = providers.machines_of(cluster)
    provider.require_power()
    if provider.running().get(cluster.login.name) is False and name != cluster.login.name:
        raise TpiError(f"'{cluster.id}' is stopped. `tpi cluster start {cluster.id}` starts it.")
    StackFile(workspace.stack_file(cluster.id)).cluster()  # Before the node goes, since the update needs it.
    with (
        _out_of_service(workspace, cluster, name, say, wait, force, disk_goes=True),
        updates.exclusive(workspace, cluster.id),
    ):
        provider.discard(name)
        if name == cluster.login.name:
            ssh.close_sockets(cluster.uuid)
        updates.up(workspace, cluster.id, say, "--refresh")
    return _shown(workspace, cluster, name)


def _with_host(file: StackFile, cluster: Descriptor, name: str, host: str) -> dict[str, Any]:
    providers.get(cluster.provider).set_host(file, cluster.id, name, host)
    return {}
