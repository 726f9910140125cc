"""Changing a cluster that exists."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from tpi import policy, providers, text
from tpi.clusters import activity, permissions, stack_lookup, status
from tpi.errors import NotFound, TpiError
from tpi.formats import resource_types
from tpi.formats.descriptor import Descriptor
from tpi.formats.providers import TRAITS
from tpi.lifecycle import cost_estimate, updates
from tpi.spec.cluster import ClusterSpec
from tpi.spec.cluster_keys import attachment
from tpi.spec.stack_file import CLUSTER, StackFile
from tpi.storage.status import require_ready
from tpi.text import Say
from tpi.workspace.folder import Workspace

LOOK_EVERY = 3

Change = Callable[[StackFile], dict[str, Any]]  # Gives the keys to set, from the file as it is once locked.


def edited(
    workspace: Workspace, cluster_id: str, change: Change, *, as_a_draft: bool = False
) -> tuple[StackFile, ClusterSpec]:
    """A draft goes by the file alone, since whoever writes a pull request may have no access to the state."""
    stack = stack_lookup.find(workspace, cluster_id, "cluster", {} if as_a_draft else None)
    if not as_a_draft:
        permissions.require_operator(stack, "change it")
    file = StackFile(workspace.stack_file(cluster_id))
    if not file.has(CLUSTER):
        raise TpiError(f"{file.path} is missing, or has no {CLUSTER}.")
    values = change(file)
    had_jumphost = str(file.table(CLUSTER).get("nodes", 1)) != "1" if as_a_draft else stack.identity.get("jumphost")
    lists_machines = any(traits.borrowed_machines for name, traits in TRAITS.items() if name in file.table(CLUSTER))
    if values.get("nodes") == 1 and had_jumphost and not lists_machines:
        values["jumphost"] = True
    file.update(CLUSTER, values)
    spec = file.cluster()
    file.update(CLUSTER, {"instance_type": spec.instance_type} if "instance_type" in values else {})
    return file, spec


def change(
    workspace: Workspace, cluster_id: str, how: Change, say: Say, *, wait: bool = False, starting: bool = False
) -> status.Cluster:
    """With `wait`, nodes that the edit disturbs are drained and waited for. Without, busy ones refuse it or lag."""
    spec = edited(workspace, cluster_id, how)[1]
    cluster = (stack := status.find_stack(workspace, cluster_id)).descriptor()
    policy.enforce(workspace, {cluster_id: spec} if cluster else {})
    if cluster and _costs_otherwise(spec, cluster):
        say(cost_estimate.cost(spec, cluster=cluster))
    room = _room_for(cluster, stack.identity["nodes"], spec, say) if wait and cluster else contextlib.nullcontext()
    with room, updates.exclusive(workspace, cluster_id):
        variables = {activity.MAY_START: cluster_id} if starting else {}
        try:
            updates.apply(workspace, cluster_id, edited(workspace, cluster_id, how)[0], say, variables)
        except TpiError as error:
            raise type(error)(f"{error}{cost_estimate.still_billing(stack)}") from None
    while wait and cluster and (behind := _busy_behind(workspace, cluster)):
        await_jobs(cluster, lambda jobs: activity.on_nodes(jobs, behind) * _all_busy(jobs, behind), say)
        with updates.exclusive(workspace, cluster_id):
            updates.up(workspace, cluster_id, say)
    return status.info(workspace, cluster_id)


def _costs_otherwise(spec: ClusterSpec, cluster: Descriptor) -> bool:
    pricing = providers.get(spec.provider).pricing
    nodes = pricing.nodes_per_hour(spec, cost_estimate.quote(spec, cluster))
    disks = round(pricing.disks_per_hour(spec), 6)
    return (nodes, disks) != (cluster.price_per_hour, cluster.charges.get("disks", 0))


def _all_busy(jobs: list[activity.Job], nodes: list[str]) -> bool:
    return all(activity.on_nodes(jobs, [node]) for node in nodes)


def _busy_behind(workspace: Workspace, cluster: Descriptor) -> list[str]:
    """The nodes that still have the earlier software, less the stopped, which no waiting will bring up."""
    behind = status.find_stack(workspace, cluster.id).output(resource_types.IDENTITY)["behind"]
    running = providers.machines_of(cluster).running(behind)
    return [node for node in behind if running.get(node)]


def await_jobs(cluster: Descriptor, in_the_way: Callable[[list[activity.Job]], list[activity.Job]], say: Say) -> None:
    said = None
    while jobs := in_the_way(activity.jobs(cluster)):
        if (message := f"Waiting for {activity.summary(jobs)}.") != said:
            say(said := message)
        time.sleep(LOOK_EVERY)


@contextlib.contextmanager
def _room_for(cluster: Descriptor, before: dict[str, Any], spec: ClusterSpec, say: Say) -> Iterator[None]:
    after = providers.get(spec.provider).node_shapes(cluster.id, spec)
    going = [node.name for node in cluster.workers if after.get(node.name) != before.get(node.name)]
    drained = []
    try:
        if spec.instance_type != cluster.instance_type:  # No draining: queued jobs must run on the type they asked for.
            await_jobs(cluster, lambda jobs: jobs, say)
        elif going and activity.is_on(cluster):
            drained = activity.ask(cluster, "drain", nodes=going, reason=activity.FOR_UPDATE)["drained"]
            await_jobs(cluster, lambda jobs: activity.on_nodes(jobs, going), say)
        yield
    except BaseException:
        with contextlib.suppress(TpiError):
            if drained:
                activity.ask(cluster, "resume", nodes=drained, reason=activity.FOR_UPDATE)
        raise


def edit(
    workspace: Workspace,
    cluster_id: str,
    values: dict[str, Any],
    say: Say,
    *,
    wait: bool = False,
    starting: bool = False,
) -> status.Cluster:
    """Set these keys of the stack file, remove those that are None, and apply the file."""
    return change(workspace, cluster_id, lambda _: dict(values), say, wait=wait, starting=starting)


def _with_storage(file: StackFile, storage_id: str, entry: str | None) -> dict[str, Any]:
    written = file.table(CLUSTER).get("storage")
    entries = written if isinstance(written, list) else file.cluster().storage  # In place, to keep its comments.
    ids = [attachment(each)[0] for each in file.cluster().storage]
    if storage_id in ids and entry:
        entries[ids.index(storage_id)] = entry
    elif storage_id in ids:
        del entries[ids.index(storage_id)]
    elif entry:
        entries.append(entry)
    return {"storage": entries or None}


def attach(
    workspace: Workspace, cluster_id: str, storage_id: str, say: Say, *, read_only: bool = False
) -> status.Cluster:
    spec = edited(workspace, cluster_id, lambda _: {})[1]
    spec.require_mountable(require_ready(workspace, storage_id))
    return change(
        workspace, cluster_id, lambda file: _with_storage(file, storage_id, storage_id + ":ro" * read_only), say
    )


def detach(workspace: Workspace, cluster_id: str, storage_id: str, say: Say) -> status.Cluster:
    listed = list((spec := edited(workspace, cluster_id, lambda _: {})[1]).attachments())
    held = status.find_stack(workspace, cluster_id).outputs(resource_types.ATTACHMENT)
    mounted = [each["mount"]["id"] for each in held if each["mount"]["id"] not in spec.private_buckets().values()]
    if storage_id not in (attached := listed + mounted):
        raise NotFound(f"'{storage_id}' is not attached to '{cluster_id}'.{text.suggest(storage_id, attached)}")
    return change(workspace, cluster_id, lambda file: _with_storage(file, storage_id, None), say)
