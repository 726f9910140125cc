"""What a cluster's first resource, `tpi:index:ClusterIdentity`, keeps in Pulumi's state. Edits are checked against it."""

from typing import NotRequired, TypedDict

from tpi.formats.providers import Site
from tpi.formats.storage_descriptor import Mount


class NodeShape(TypedDict):
    """What makes a node the machine that it is. A change here disturbs its jobs."""

    type: str  # The instance type. Empty for a jumphost.
    host: str  # Empty unless the stack file names the machine.
    rented: NotRequired[str]  # Where and how it is bought.
    size: NotRequired[str]  # Where the instance type does not settle that.


class PodVolume(TypedDict):
    """A shared volume that a node can only be given as it is made."""

    uuid: str
    claim: str
    read_only: bool


class Software(TypedDict):
    """What a node is made with. A busy node keeps what it has until its jobs have ended."""

    image: str
    driver: str
    pod: NotRequired[dict[str, object]]  # The stack file's keys that take a new pod to change.
    claims: NotRequired[list[PodVolume]]


class StateVolume(TypedDict):
    """Where the stack file chooses these."""

    storage_class: str
    size_gb: int


class ClusterInputs(TypedDict):
    cluster: str
    provider: str
    jumphost: bool
    login: str
    nodes: dict[str, NodeShape]
    location: Site
    software: Software
    state_volume: NotRequired[StateVolume]
    slurm: NotRequired[dict[str, list[str]]]
    mounts: dict[str, Mount]
    admins: list[str]
    uids: dict[str, int]
    price_per_hour: NotRequired[float | None]
    for_job: NotRequired[str | None]
    tpi_version: str


class ClusterIdentity(ClusterInputs):
    """The inputs with the outputs."""

    uuid: str
    site: Site
    admin_keys: list[str]
    installed: dict[str, Software]  # What each node has now.
    behind: list[str]  # The nodes that still have earlier software.
    rollouts: int  # Counts the updates that may have drained nodes.
