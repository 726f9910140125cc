"""Telling the controller of the sockets and cores that the workers have found, and of the cores near each GPU.

The controller aborts every job that it remembers on a node whose number of cores has changed, as it does when
threads are first told from cores. So a node that it has already keeps its layout until it remembers none there.
"""

import contextlib
import logging
from collections.abc import Collection, Iterator

from tpi.formats import layout, parsing
from tpi.formats.confinement import CoreLayout, Cores
from tpi.formats.slurm_nodes import Definition, Workers
from tpi.node import slurm
from tpi.node.slurm import nodes

log = logging.getLogger(__name__)

REASON = "tpi:update of its cores"  # Slurm's, for the drain.

_KEYS = ("Sockets", "CoresPerSocket", "ThreadsPerCore")


def fields(shape: CoreLayout) -> Definition:
    return dict(zip(_KEYS, map(str, (shape["sockets"], shape["cores"], shape["threads"])), strict=True))


def fields_in(definition: Definition) -> Definition:
    return {key: definition[key] for key in _KEYS if key in definition}


def in_whole_cores(share: int, cpus: int) -> int:
    """A GPU's share of a node's CPUs. Slurm gives no two jobs threads of one core, so an odd share would idle a GPU."""
    return share - share % 2 if cpus % 2 == 0 and 3 < share < cpus else share


def _found(name: str, definition: Definition) -> Cores | None:
    """What a worker has described, unless that was another machine."""
    try:
        cores = parsing.read(Cores, layout.CORES / f"{name}.json")
    except parsing.Damaged as error:
        log.warning("The cores of %s are not described to Slurm: %s", name, error)
        return None
    shape = cores["layout"] if cores else None
    return cores if shape and str(shape["sockets"] * shape["cores"] * shape["threads"]) == definition["CPUs"] else None


def described(
    wanted: dict[str, Definition], earlier: dict[str, Definition], may_change: Collection[str]
) -> dict[str, Definition]:
    """The definitions with their layouts. A node with as many CPUs as `earlier` keeps its own, unless it may change."""

    def own(name: str, definition: Definition) -> Definition:
        cores, was = _found(name, definition), earlier.get(name, {})
        if was.get("CPUs") == definition["CPUs"] and not (cores and name in may_change):
            return fields_in(was)
        return fields(cores["layout"]) if cores else {}

    return {name: definition | own(name, definition) for name, definition in wanted.items()}


def outdated(wanted: dict[str, Definition], earlier: dict[str, Definition]) -> set[str]:
    """The nodes that keep another layout than they have found."""
    kept, found = described(wanted, earlier, ()), described(wanted, earlier, wanted)
    return {name for name in wanted if kept[name] != found[name]}


def without_jobs(names: set[str]) -> set[str]:
    """Those on which the controller remembers no job, as it does for five minutes after one has ended."""
    return names - {node for job in slurm.queue() for node in slurm.hosts(job.nodes)} if names else names


@contextlib.contextmanager
def kept_idle(names: set[str]) -> Iterator[set[str]]:
    """Gives those of these nodes that have no job, and get none meanwhile. It also ends the drains of an earlier
    call that was cut off. A node that is down waits, since a drain would take the place of its reason."""
    try:
        idle = without_jobs(names)
        present = {name: node.flags for name, node in nodes.details().items() if name in idle} if idle else {}
        idle -= {name for name, flags in present.items() if "DOWN" in flags and "DRAIN" not in flags}
        if in_service := [name for name, flags in present.items() if not flags & {"DOWN", "DRAIN"}]:
            slurm.update_nodes(in_service, "State=DRAIN", f"Reason={REASON}")
        yield without_jobs(idle)
    finally:
        if drained := [name for name, node in nodes.details().items() if node.reason == REASON]:
            slurm.update_nodes(drained, "State=UNDRAIN")


def gres_lines(workers: Workers, definitions: dict[str, Definition]) -> str:
    """For gres.conf. Slurm refuses a node whose GPUs name cores that are no socket of the layout that it goes by."""
    lines = []
    for name, gpus in workers["gpus"].items():
        start, cores = f"NodeName={name} Name=gpu Type={gpus['type']}", _found(name, definitions[name])
        near = cores["near_gpus"] if cores and fields(cores["layout"]) == fields_in(definitions[name]) else []
        if len(near) == gpus["count"]:
            files = [f"{index} Cores={own}" for index, own in enumerate(near)]
        else:
            files = [f"[0-{gpus['count'] - 1}]" if gpus["count"] > 1 else "0"]
        lines += [f"{start} File={gpus['device']}{each} Flags={gpus['vendor']}_gpu_env\n" for each in files]
    return "".join(lines)
