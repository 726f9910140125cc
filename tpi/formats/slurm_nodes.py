"""The files on the state volume through which workers get into Slurm."""

from typing import NotRequired, TypedDict

from tpi.formats import layout
from tpi.formats.descriptor import Topology

WORKERS = layout.CLUSTER / "workers.json"  # What the last update asked for.
STATIC = layout.CLUSTER / "nodes.conf"  # slurm.conf includes this.
DYNAMIC = layout.CLUSTER / "dynamic-nodes.conf"  # The lines of the other nodes, for their own slurmd.
CREATED = layout.CLUSTER / "dynamic-nodes.json"  # The `Definition` with which the controller has each of those.
FORMER_GROUPS = layout.CLUSTER / "former-groups.conf"  # The closed partitions of groups that have gone.
GRES = layout.CLUSTER / "gres.conf"
TOPOLOGY = layout.CLUSTER / "topology.conf"
FABRIC = layout.CLUSTER / "fabric"  # For each worker on InfiniBand, a `Neighborhood`.
PLACEMENT = layout.CLUSTER / "placement.json"  # Each worker's switches, as its provider last gave them.
REGISTER = layout.CLUSTER / "register"  # An empty file for each worker that has to tell the controller that it is on.
LOADED = "/run/tpi-slurm-nodes"  # On the login node: STATIC and TOPOLOGY, as the controller found them at its start.

HEADER = "# Written by tpi from the cluster's stack file. Edits here are lost.\n"

# The address of a worker that is off, if it will have another when it is back. Nothing answers there on a jumphost.
NOWHERE = "127.0.0.1"
IN_PLACE = ("NodeAddr", "Features", "Weight")  # Of a `Definition`, what `scontrol update` can change.

Definition = dict[str, str]  # What follows `NodeName=NAME` in slurm.conf.


class Gpus(TypedDict):
    type: str
    count: int
    vendor: str
    device: str  # With an index, each one's file.


class Workers(TypedDict):
    nodes: dict[str, Definition]
    gpus: dict[str, Gpus]  # Of those that have any.
    sleeps: bool
    topology: Topology
    own_settings: list[str]  # The keys of the stack's `slurm`, in lower case.
    named: NotRequired[list[str]]  # The workers that those settings name.


class Neighborhood(TypedDict):
    """The GUIDs of the InfiniBand switches around one node."""

    leaves: list[str]  # Those that it is plugged into.
    spines: list[str]  # Those that they are plugged into.


def line(name: str, definition: Definition) -> str:
    return " ".join(f"{key}={value}" for key, value in ({"NodeName": name} | definition).items())


def hardware(definition: Definition) -> Definition:
    """The part that a node's slurmd goes by, and that the controller cannot change in a node that it has."""
    return {key: value for key, value in definition.items() if key not in (*IN_PLACE, "State")}
