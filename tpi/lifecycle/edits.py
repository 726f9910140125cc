"""Changing a cluster that exists."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Iterator, Mapping

from tpi import policy, providers, text
from tpi.clusters import activity, group_edits, permissions, stack_lookup, status
from tpi.clusters.cluster_info import ClusterInfo
from tpi.errors import BadInput, NotFound, TpiError
from tpi.formats import resource_types
from tpi.formats.descriptor import FIRST_GROUP, Descriptor
from tpi.formats.operator_verbs import DRAIN, FOR_UPDATE, RESUME, ActiveJob, DrainRequest, ResumeRequest
from tpi.formats.providers import TRAITS
from tpi.formats.resource_types import NodeShape
from tpi.lifecycle import cost_estimate, updates
from tpi.spec.cluster import ClusterSpec
from tpi.spec.cluster_keys import attachment
from tpi.spec.reading import Values
from tpi.spec.stack_file import CLUSTER, StackFile
from tpi.storage.status import require_ready
from tpi.text import Say
from tpi.workspace.folder import Workspace

log = logging.getLogger(__name__)

LOOK_EVERY = 3  # Seconds between looks at the queue.

Change = Callable[[StackFile], Values]  # Gives the keys to set, from the file as it is once locked.


def edited(
    workspace: Workspace, cluster_id: str, change: Change, *, as_a_draft: bool = False
) -> tuple[StackFile, ClusterSpec]:
    """A cluster's stack file, not yet saved, with a change made.

    A draft goes by the file alone, since whoever writes a pull request may have no access to the state.
    """
    stack = stack_lookup.find(workspace, cluster_id, "cluster", {} if as_a_draft else None)
    if not as_a_draft:
        permissions.require_operator(stack, "change it")
    file = StackFile(workspace.stack_file(cluster_id))
    if not file.has(CLUSTER):
        raise TpiError(f"{file.path} is missing, or has no {CLUSTER}.")
    had_groups = bool(file.table(CLUSTER).get("groups"))
    values = change(file)
    had_jumphost = stack.identity.get("jumphost", False)
    if as_a_draft:
        had_jumphost = str(file.table(CLUSTER).get("nodes", 1)) != "1" or had_groups
    lists_machines = any(traits.borrowed_machines for name, traits in TRAITS.items() if name in file.table(CLUSTER))
    now = {**file.table(CLUSTER), **values}
    is_left_alone = values.keys() & {"nodes", "groups"} and str(now.get("nodes", 1)) == "1" and not now.get("groups")
    if is_left_alone and had_jumphost and not lists_machines:
        values["jumphost"] = True  # It holds the homes and jobs, and so must stay.
    file.update(CLUSTER, values)
    spec = file.cluster()
    spec.require_names_fit(cluster_id)
    if "instance_type" in values:
        file.update(CLUSTER, {"instance_type": spec.instance_type})
    return file, spec


def change(
    workspace: Workspace, cluster_id: str, how: Change, say: Say, *, wait: bool = False, starting: bool = False
) -> ClusterInfo:
    """Change a cluster's stack file, and apply it.

    With `wait`, nodes that the edit disturbs are drained and waited for. Without, busy ones refuse it or lag.
    `starting` lets the update rent machines for a cluster that is stopped.
    """
    spec = edited(workspace, cluster_id, how)[1]
    stack = status.find_stack(workspace, cluster_id)
    cluster = stack.descriptor()
    policy.enforce(workspace, {cluster_id: spec} if cluster else {})
    if cluster and _changes_price(spec, cluster):
        say(cost_estimate.cost(spec, cluster=cluster))
    with contextlib.ExitStack() as held:
        if wait and cluster:
            held.enter_context(_drained(cluster, stack.identity["nodes"], spec, say))
        held.enter_context(updates.lock_stack(workspace, cluster_id))
        variables = {activity.MAY_START: cluster_id} if starting else {}
        try:
            updates.apply(workspace, cluster_id, edited(workspace, cluster_id, how)[0], say, variables)
        except TpiError as error:
            raise type(error)(f"{error}{cost_estimate.still_billing(stack)}") from None
    if wait and cluster:
        _finish_rollout(workspace, cluster, say)
    return status.info(workspace, cluster_id)


def _changes_price(spec: ClusterSpec, cluster: Descriptor) -> bool:
    pricing = providers.get(spec.provider).pricing
    spec = pricing.as_found(spec, cluster)
    nodes = pricing.nodes_per_hour(spec, quote := cost_estimate.quote(spec, cluster))
    if spec.groups and pricing.unpriced(spec, quote):  # The sum does not show every change.
        after = {g.name: (g.nodes, pricing.worker_price(spec, g, quote)) for g in spec.groups_with_nodes()}
        if after != {group.name: (len(group.workers), cluster.price_of(group.name)) for group in cluster.node_groups}:
            return True
    disks = round(pricing.disks_per_hour(spec), 6)
    return (nodes, disks) != (cluster.price_per_hour, cluster.charges.get("disks", 0))


def _finish_rollout(workspace: Workspace, cluster: Descriptor, say: Say) -> None:
    """Update again each time that a node which still has the earlier software falls idle."""
    earlier: list[str] = []
    while behind := _running_behind(workspace, cluster):
        # Idle workers that an update has passed over are waiting for the login node, whose Slurm goes first.
        awaited = [cluster.login.name] if behind == earlier and cluster.login.name in behind else behind
        earlier = behind
        await_jobs(cluster, functools.partial(_unless_one_is_idle, cluster, awaited), say)
        with updates.lock_stack(workspace, cluster.id):
            updates.up(workspace, cluster.id, say, warn=False)


def _unless_one_is_idle(cluster: Descriptor, nodes: list[str], jobs: list[ActiveJob]) -> list[ActiveJob]:
    """The jobs on these nodes, or none as soon as one of the nodes has none."""
    jobs = activity.with_login_node(cluster, jobs)
    if all(activity.on_nodes(jobs, [node]) for node in nodes):
        return activity.on_nodes(jobs, nodes)
    return []


def _running_behind(workspace: Workspace, cluster: Descriptor) -> list[str]:
    """The nodes that still have the earlier software, less the stopped, which no waiting will bring up."""
    behind = status.find_stack(workspace, cluster.id).output(resource_types.IDENTITY).get("behind", [])
    running = providers.machines_of(cluster).running(behind)
    return [node for node in behind if running.get(node)]


def await_jobs(cluster: Descriptor, in_the_way: Callable[[list[ActiveJob]], list[ActiveJob]], say: Say) -> None:
    """Wait until `in_the_way` picks none of the cluster's unfinished jobs."""
    last_message = None
    while jobs := in_the_way(activity.jobs(cluster)):
        message = f"Waiting for {activity.describe_jobs(jobs)}."
        if message != last_message:
            say(message)
            last_message = message
        time.sleep(LOOK_EVERY)


@contextlib.contextmanager
def _drained(cluster: Descriptor, before: dict[str, NodeShape], spec: ClusterSpec, say: Say) -> Iterator[None]:
    """Wait until no job is in the way of an edit. If that or the edit fails, the nodes take jobs again."""
    after = providers.get(spec.provider).node_shapes(cluster.id, spec)
    going = [node.name for node in cluster.workers if after.get(node.name) != before.get(node.name)]
    drained = []
    try:
        if lost := group_edits.lost(cluster, before, after):  # Not drained, since the jobs queued for them must run.
            nodes = [node.name for group in cluster.node_groups if group.name in lost for node in group.workers]
            await_jobs(cluster, lambda jobs: activity.in_the_way(jobs, nodes, lost), say)
        if going and activity.is_on(cluster):
            drained = activity.ask(cluster, DRAIN, DrainRequest(nodes=going, reason=FOR_UPDATE))["drained"]
            await_jobs(cluster, lambda jobs: activity.on_nodes(jobs, going), say)
        yield
    except BaseException:
        if drained:
            try:
                activity.ask(cluster, RESUME, ResumeRequest(nodes=drained, reason=FOR_UPDATE))
            except TpiError as error:
                log.warning("Cannot resume %s: %s", text.some(drained), error)
        raise


def edit(
    workspace: Workspace,
    cluster_id: str,
    values: Values,
    say: Say,
    *,
    wait: bool = False,
    starting: bool = False,
) -> ClusterInfo:
    """Set these keys of the stack file, remove those that are None, and apply the file."""
    return change(workspace, cluster_id, lambda _: dict(values), say, wait=wait, starting=starting)


def of_groups(values: Values, groups: Mapping[str, Values | None]) -> Change:
    """Sets these top-level keys, and these keys of each group. A group that has None is removed."""

    def change_of(file: StackFile) -> Values:
        changed = dict(values)
        for name, keys in sorted(groups.items(), key=lambda item: item[1] is None):
            changed |= _with_group(file, name, keys)
            file.update(CLUSTER, {key: changed[key] for key in changed.keys() & {"groups"}})
        return changed

    return change_of


def _with_group(file: StackFile, name: str, values: Values | None) -> Values:
    """The `groups` key with these keys set in one group, which may be new. With no `values`, without that group."""
    written = file.table(CLUSTER).get("groups")
    groups = written if isinstance(written, dict) else {}  # In place, to keep its comments.
    if name == FIRST_GROUP and values is None:
        raise BadInput(f"'{name}' is the first group, which a cluster always has. Give it another type instead.")
    if name == FIRST_GROUP:
        return dict(values or {})
    if name not in groups and not (values and values.get("instance_type")):
        hint = text.suggest(name, groups) or ("" if values is None else " To add it, give its --type too.")
        raise NotFound(f"{file.path} has no group '{name}'.{hint}")
    if values is None:
        del groups[name]
        return {"groups": groups or None}
    if not isinstance(groups.get(name), dict):
        groups[name] = {}
    for key, value in values.items():
        if value is None:
            groups[name].pop(key, None)
        else:
            groups[name][key] = value
    return {"groups": groups}


def _with_storage(file: StackFile, storage_id: str, entry: str | None) -> Values:
    """The `storage` key with this as the entry of some storage, or without one."""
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


def attach(workspace: Workspace, cluster_id: str, storage_id: str, say: Say, *, read_only: bool = False) -> ClusterInfo:
    """Mount storage on a cluster, or change whether it is read-only."""
    spec = edited(workspace, cluster_id, lambda _: {})[1]
    spec.require_mountable(require_ready(workspace, storage_id))
    entry = f"{storage_id}:ro" if read_only else storage_id
    return change(workspace, cluster_id, lambda file: _with_storage(file, storage_id, entry), say)


def detach(workspace: Workspace, cluster_id: str, storage_id: str, say: Say) -> ClusterInfo:
    """Unmount storage that the stack file lists, or that is still mounted though the file no longer does."""
    spec = edited(workspace, cluster_id, lambda _: {})[1]
    held = status.find_stack(workspace, cluster_id).outputs(resource_types.ATTACHMENT)
    mounted = [each["mount"]["id"] for each in held if each["mount"]["id"] not in spec.private_buckets().values()]
    attached = [*spec.attachments(), *mounted]
    if storage_id not in attached:
        raise NotFound(f"'{storage_id}' is not attached to '{cluster_id}'.{text.suggest(storage_id, attached)}")
    return change(workspace, cluster_id, lambda file: _with_storage(file, storage_id, None), say)
