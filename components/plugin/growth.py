"""Which nodes an update of Slurm's settings and the descriptor has to visit.

Workers learn of each other from the state volume and from the controller. So an update that only adds, removes or
replaces some leaves the rest alone: it takes no longer for their number, and does not wait for one that is dead.
"""

from collections.abc import Mapping

from tpi.formats.descriptor import Descriptor
from tpi.formats.resource_types import ClusterConfig, ClusterConfigInputs

# The keys of a descriptor that change with the list of nodes, and that no deploy for another worker reads.
_FOLLOW_THE_NODES = ("nodes", "topology", "price_per_hour", "prices", "quote", "charges")


def bystanders(state: ClusterConfig, inputs: ClusterConfigInputs) -> set[str]:
    """The workers for which nothing has changed since the last update, if that ran to its end and reached them."""
    if (
        not (state.get("applied") or state.get("has_the_rest"))
        or state.get("drift")
        or _shared(state) != _shared(inputs)
    ):
        return set()
    old, new = Descriptor.from_json(state["descriptor"]), Descriptor.from_json(inputs["descriptor"])
    before = {node.name: (node, state["configured"][node.name]) for node in old.nodes}
    same = {node.name for node in new.nodes if before.get(node.name) == (node, inputs["configured"][node.name])}
    if new.login.name not in same or _kinds(old) != _kinds(new):
        return set()
    return same - {new.login.name, *state.get("missed", ())}


def _shared(inputs: ClusterConfigInputs) -> Mapping[str, object]:
    descriptor = {key: value for key, value in inputs["descriptor"].items() if key not in _FOLLOW_THE_NODES}
    return {"descriptor": descriptor, "slurm": inputs["slurm"]}


def _kinds(cluster: Descriptor) -> set[tuple[object, ...]]:
    """Settings may depend on which kinds of worker there are, though not on how many."""
    return {(node.group, node.gpus, node.gpu_model) for node in cluster.workers}
