"""The text of topology.conf, from the stack file, from the provider, or from what the workers see of InfiniBand."""

import logging
from collections.abc import Mapping, Sequence

from tpi.errors import TpiError
from tpi.formats import parsing, slurm_nodes
from tpi.formats.descriptor import Topology
from tpi.formats.slurm_nodes import Neighborhood

log = logging.getLogger(__name__)

ROOT = "tpi-all"  # Slurm starts no job on nodes that have no switch in common.

Paths = dict[str, list[str]]  # For each node, the switches above it, from the top down.


def conf(workers: list[str], topology: Topology) -> str:
    """Empty if no workers are known to be closer to each other than to the rest."""
    if "switches" in topology:
        return render(workers, topology["switches"]) if topology["switches"] else ""
    for found in (_placement(), from_fabric(_neighborhoods(workers))):
        if paths := simplified({node: found[node] for node in workers if found.get(node)}):
            return render(workers, paths)
    return ""


def _placement() -> Paths:
    try:
        return parsing.read(Paths, slurm_nodes.PLACEMENT) or {}
    except TpiError as error:
        log.warning("The provider's topology is left out: %s", error)
        return {}


def _neighborhoods(workers: list[str]) -> dict[str, Neighborhood]:
    found = {}
    for node in workers:
        try:
            if neighborhood := parsing.read(Neighborhood, slurm_nodes.FABRIC / f"{node}.json"):
                found[node] = neighborhood
        except TpiError as error:
            log.warning("The switches of %s are left out: %s", node, error)
    return found


def from_fabric(seen: Mapping[str, Neighborhood]) -> Paths:
    """Slurm wants each node under one switch, and on a rail-optimized fabric a node has one for each GPU.

    So nodes count as under one leaf if they share most of their leaves, and likewise for spines. A port that is down
    then parts no nodes, and a storage fabric whose few leaves span racks joins none.
    """
    leaves = _alike({node: set(each["leaves"]) for node, each in seen.items() if each["leaves"]})
    above: dict[str, set[str]] = {}
    for node, leaf in leaves.items():
        above.setdefault(leaf, set()).update(seen[node]["spines"])
    spines = _alike(above)
    return {node: [spines[leaf], leaf] for node, leaf in leaves.items()}


def _alike(sets: Mapping[str, set[str]]) -> dict[str, str]:
    """For each key, the one that stands for its group: that whose set has more than half of its own."""
    groups: dict[str, str] = {}
    for key in sorted(sets, key=lambda key: -len(sets[key])):  # Those with all their ports come first.
        similar = (
            first for first in dict.fromkeys(groups.values()) if 2 * len(sets[key] & sets[first]) > len(sets[key])
        )
        groups[key] = next(similar, key)
    return groups


def simplified(paths: Paths) -> Paths:
    """Only the switches that set some nodes apart, each named after its first node. Empty if there is none.

    So the file changes, and the controller restarts, only when other nodes are close to each other than before.
    """
    below: dict[tuple[str, ...], list[str]] = {}
    for node, path in paths.items():
        for depth in range(1, len(path) + 1):
            below.setdefault(tuple(path[:depth]), []).append(node)

    def kept(path: list[str]) -> list[str]:
        groups = dict.fromkeys(tuple(below[tuple(path[:depth])]) for depth in range(1, len(path) + 1))
        telling = [group for group in groups if 1 < len(group) < len(paths)]
        return [f"level{level}-{group[0]}" for level, group in enumerate(telling, 1)]

    found = {node: kept(path) for node, path in paths.items()}
    return found if any(found.values()) else {}


def render(workers: Sequence[str], paths: Mapping[str, Sequence[str]]) -> str:
    """A switch has either nodes or switches. So a node gets one of its own if it has none, or one that has switches."""
    inner = {ROOT, *(switch for node in workers for switch in paths.get(node, ())[:-1])}
    children: dict[str, dict[str, None]] = {}
    for node in workers:
        path = [ROOT, *paths.get(node, ())]
        if path[-1] in inner:
            path.append(f"tpi-only-{node}")
        for parent, child in zip(path, [*path[1:], node], strict=True):
            children.setdefault(parent, {})[child] = None
    return "".join(
        f"SwitchName={switch} {'Switches' if switch in inner else 'Nodes'}={','.join(below)}\n"
        for switch, below in children.items()
    )
