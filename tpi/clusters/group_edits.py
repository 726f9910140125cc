"""What an edit does to a running cluster's node groups, and so to the jobs that wait for them."""

from collections.abc import Mapping

from tpi.clusters import activity
from tpi.formats.descriptor import Descriptor, NodeGroup
from tpi.formats.operator_verbs import PIN_JOBS
from tpi.formats.resource_types import NodeShape
from tpi.formats.wire import Empty


def lost(cluster: Descriptor, before: Mapping[str, NodeShape], after: Mapping[str, NodeShape]) -> list[str]:
    """The groups that are left with no node, or get another instance type."""
    kinds = set(map(_kind, after.values()))

    def stays(group: NodeGroup) -> bool:
        nodes = [node.name for node in group.workers if node.name in before]
        if any(before[name]["type"] == group.instance_type and _kind(before[name]) in kinds for name in nodes):
            return True
        # The stack file does not describe a group that was found, so that stays only with one of its nodes.
        return any(name in after and _kind(after[name]) == _kind(before[name]) for name in nodes)

    return [group.name for group in cluster.node_groups if not stays(group)]


def _kind(shape: NodeShape) -> tuple[str, str | None]:
    return shape["type"], shape.get("group")


def lost_between(old: Descriptor, new: Descriptor) -> list[str]:
    """The same, once the new nodes are known."""
    types = {group.name: group.instance_type for group in new.node_groups}
    return [group.name for group in old.node_groups if types.get(group.name) != group.instance_type]


def keep_jobs_off_new_groups(old: Descriptor, new: Descriptor) -> None:
    """A job that named no kind of node was queued for those that there were."""
    if {group.name for group in new.node_groups} - {group.name for group in old.node_groups}:
        activity.ask(new, PIN_JOBS, Empty())
