"""Asking a cluster's accounting about an edit of its nodes, groups, limits or shares."""

from tpi.clusters import activity
from tpi.errors import TpiError
from tpi.formats.accounting import EVIDENCE, EvidenceRequest, GroupShape, Rules, Subject
from tpi.formats.descriptor import Descriptor, Scheduling
from tpi.formats.wire import NotUnderstood
from tpi.plan.comparison import Comparison
from tpi.plan.records import Entry
from tpi.remote import session
from tpi.spec.catalog import InstanceType
from tpi.spec.cluster import ClusterSpec

DAYS = 30

_UNKNOWN = f"How busy it was in the last {DAYS} days, and which of its jobs this would have refused."


def add_to(entry: Entry, comparison: Comparison) -> None:
    """Add the evidence, or else why there is none. For any other edit, the cluster is not asked."""
    name = entry["id"]
    stack, old, new = comparison.deployed(name), comparison.old_spec(name), comparison.new_spec(name)
    if entry["change"] != "update" or not isinstance(old, ClusterSpec) or not isinstance(new, ClusterSpec):
        return
    if not (cluster := stack and stack.descriptor()) or not (request := request_for(cluster, old, new)):
        return
    try:
        if activity.is_on(cluster, cluster.login.name):
            entry["evidence"] = session.ask(activity.root_route(cluster), EVIDENCE, request)
        else:
            entry["unknown"].append(f"{_UNKNOWN} It is stopped, so its accounting cannot be asked.")
    except NotUnderstood:
        entry["unknown"].append(f"{_UNKNOWN} It has no accounting until its next update.")
    except TpiError as error:
        entry["unknown"].append(f"{_UNKNOWN} {error}")


def request_for(cluster: Descriptor, old: ClusterSpec, new: ClusterSpec) -> EvidenceRequest | None:
    """None if the edit changes nothing that the accounting could tell of."""
    before = Rules(groups=_shapes_now(cluster), scheduling=old.scheduling())
    after = Rules(groups=_shapes_after(cluster, old, new), scheduling=new.scheduling())
    people = _teams(before["scheduling"], after["scheduling"]) + _users(old, new)
    nodes = _nodes(cluster, new, before["groups"], after["groups"])
    if not people and before["groups"] == after["groups"]:
        return None
    is_new_group = not after["groups"].keys() <= before["groups"].keys()
    if not nodes or (is_new_group and cluster.groups):
        nodes.insert(0, {"kind": "cluster", "name": cluster.id, "nodes": [node.name for node in cluster.workers]})
    return {"days": DAYS, "before": before, "after": after, "subjects": nodes + people}


def _shapes_now(cluster: Descriptor) -> dict[str, GroupShape]:
    return {
        group.name: {
            "nodes": len(group.workers),
            "gpus": group.workers[0].gpus,
            "gpu_model": group.workers[0].gpu_model,
            "cpus": max(node.cpus for node in group.workers),
            "memory_mb": max(node.memory_mb for node in group.workers),
        }
        for group in cluster.node_groups
    }


def _shapes_after(cluster: Descriptor, old: ClusterSpec, new: ClusterSpec) -> dict[str, GroupShape]:
    """A node that stays as it is keeps its group, which for a borrowed machine may be one that no file names."""
    now, shapes = _shapes_now(cluster), dict[str, GroupShape]()
    earlier, types = old.worker_groups(cluster.id), {group.name: group.instance_type for group in old.node_groups()}
    planned = {group.name: group.instance_type for group in new.node_groups()}
    for name, group in new.worker_groups(cluster.id).items():
        is_kept = types.get(group) == planned[group]
        if is_kept and earlier.get(name) == group and (node := cluster.find_node(name)):
            group = cluster.group_of(node).name
        shape = now[group] if is_kept and group in now else _shape_of(InstanceType.parse(planned[group]))
        shapes.setdefault(group, {**shape, "nodes": 0})["nodes"] += 1
    return shapes


def _shape_of(kind: InstanceType) -> GroupShape:
    cpus = None if kind.gpus else kind.count
    return {"nodes": 1, "gpus": kind.gpus, "gpu_model": kind.gpu_model, "cpus": cpus, "memory_mb": None}


def _nodes(
    cluster: Descriptor, new: ClusterSpec, before: dict[str, GroupShape], after: dict[str, GroupShape]
) -> list[Subject]:
    """Each group that changes, and those of its nodes that leave, if others stay."""
    found: list[Subject] = []
    staying = set(new.workers(cluster.id))
    for group in cluster.node_groups:
        if before[group.name] != after.get(group.name):
            names = [node.name for node in group.workers]
            found.append({"kind": "group", "name": group.name, "nodes": names})
            if 0 < len(leaving := [name for name in names if name not in staying]) < len(names):
                found.append({"kind": "leaving", "name": group.name, "nodes": leaving})
    return found


def _teams(before: Scheduling, after: Scheduling) -> list[Subject]:
    """Those that change. Shares count only beside each other, so a change of one's concerns all."""
    old, new = before.get("teams", {}), after.get("teams", {})
    shares = [{name: team["shares"] for name, team in teams.items()} for teams in (old, new)]
    names = [name for name in sorted(old | new) if shares[0] != shares[1] or old.get(name) != new.get(name)]
    return [{"kind": "team", "name": name} for name in names]


def _users(old: ClusterSpec, new: ClusterSpec) -> list[Subject]:
    """Those whose limits change. Someone who comes has no past, and someone who goes no limits."""
    before, after = old.scheduling()["limits"], new.scheduling()["limits"]
    names = (before.keys() | after.keys()) - (old.users.keys() ^ new.users.keys())
    return [{"kind": "user", "name": name} for name in sorted(names) if before.get(name) != after.get(name)]
