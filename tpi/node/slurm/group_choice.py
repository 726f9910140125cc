"""Which node groups a job would take. It runs in the first of them that it fits."""

from tpi import text
from tpi.errors import BadInput
from tpi.formats.descriptor import FIRST_GROUP, Descriptor, NodeGroup
from tpi.formats.job_record import Needs, Settings


def candidates(spec: Settings, needs: Needs, cluster: Descriptor) -> list[NodeGroup]:
    """At least one, with the best first. Raises BadInput if the cluster lacks the group or the GPUs that it names."""
    # Nobody is put on spot, where work can be lost, while an equal group is on demand.
    first, *others = cluster.node_groups
    quotes = cluster.quote.get("groups", {}) if cluster.quote else {}
    groups = [first, *sorted(others, key=lambda group: group.name in quotes and quotes[group.name]["spot"])]
    if name := spec.get("group"):
        groups = [_named(name, cluster)]
    if model := needs["gpu_model"]:
        if not (matching := [group for group in groups if group.workers[0].gpu_model == model]):
            where = describe(groups[0], cluster) if len(groups) == 1 else f"cluster '{cluster.id}'"
            raise BadInput(
                f"instance_type asks for {model} GPUs, which {where} does not have. "
                f"Change it, or push to another cluster.{listed(cluster)}"
            )
        return sorted(matching, key=lambda group: (group.instance_type != spec["instance_type"], size(group)))
    gpus = max(role["gpus"] for role in needs["roles"]) if needs["roles"] else needs["gpus"]
    if gpus is None:  # It takes all that a node has, so other nodes would make it another job.
        return groups[:1]
    if gpus:
        return sorted(groups, key=lambda group: (not size(group)[0], group.name != FIRST_GROUP, size(group)))

    def leaves_gpus_free(group: NodeGroup) -> tuple[object, ...]:
        is_another_type = group.instance_type != spec["instance_type"]
        return bool(size(group)[0]), is_another_type, group.name != FIRST_GROUP, size(group)

    return sorted(groups, key=leaves_gpus_free)


def size(group: NodeGroup) -> tuple[int, int]:
    """The GPUs and cores of its nodes."""
    return group.workers[0].gpus, group.workers[0].cpus


def _named(name: str, cluster: Descriptor) -> NodeGroup:
    groups = {group.name: group for group in cluster.node_groups}
    if name in groups:
        return groups[name]
    if name in cluster.groups:
        raise BadInput(f"group = '{name}': it has no nodes on cluster '{cluster.id}' now.{listed(cluster)}")
    hint = text.suggest(name, groups) or listed(cluster) or f" Its only group is '{FIRST_GROUP}'."
    raise BadInput(f"group = '{name}': cluster '{cluster.id}' has no such group.{hint}")


def describe(group: NodeGroup, cluster: Descriptor) -> str:
    whole = f"cluster '{cluster.id}' ({group.instance_type})"
    return f"group '{group.name}' of {whole}" if cluster.groups else whole


def listed(cluster: Descriptor) -> str:
    """A sentence to end an error with, if there is a choice."""
    groups = (f"{group.name} ({len(group.workers)} x {group.instance_type})" for group in cluster.node_groups)
    return f" Its groups: {', '.join(groups)}." if cluster.groups else ""
