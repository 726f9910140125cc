"""The workers that the `slurm` of a stack file names. Slurm's controller dies of a name that it does not have."""

import re
from collections.abc import Mapping, Sequence

from tpi import text
from tpi.errors import BadInput
from tpi.spec import topology

_IN_NODES = r"""(?i)\sNodes\s*=\s*("[^"]*"|\S*)"""
_OF_A_FOUND_GROUP = re.compile(r"group_\d")  # The stack file cannot tell which of these there are.
_LISTS = {"partitionname": _IN_NODES, "nodeset": _IN_NODES, "downnodes": r"^\S+", "suspendexcnodes": r"^\S+"}


def workers_in(settings: Mapping[str, Sequence[str]], workers: Sequence[str], groups: Sequence[str]) -> list[str]:
    """Raises BadInput for a name that is neither a worker nor a set of them, as each of `groups` has one."""
    lines = [(key, line) for key, values in settings.items() if key.lower() in _LISTS for line in values]
    sets = {name for key, line in lines if key.lower() == "nodeset" for name in line.split()[:1]}
    sets |= {f"group_{group}" for group in groups}
    named: set[str] = set()
    for key, line in lines:
        for hosts in re.findall(_LISTS[key.lower()], line):
            for part in re.findall(r"""(?:\[[^\]]*\]|[^\s,"])+""", hosts):
                name = part.partition(":")[0]  # SuspendExcNodes may say how many of them.
                if name.upper() != "ALL" and name not in sets and not _OF_A_FOUND_GROUP.match(name):
                    named.update(_workers(key, name, workers))
    return sorted(named)


def _workers(key: str, hosts: str, workers: Sequence[str]) -> list[str]:
    try:
        names = topology.expand(hosts)
    except ValueError:
        raise BadInput(
            f"slurm.{key}: expected a worker, or a range such as train-[0-3,7], and not '{hosts}'."
        ) from None
    if unknown := [name for name in names if name not in workers]:
        raise BadInput(
            f"slurm.{key}: '{unknown[0]}' is no worker of this cluster. Take it out. "
            f"The workers are {text.some(workers)}."
        )
    return names
