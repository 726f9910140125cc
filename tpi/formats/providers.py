"""The register of providers: their names, their traits, and the keys with which they find their things again.

Shared code asks a trait, or calls `tpi.providers.base.Provider`, and never compares a provider's name.
"""

from typing import NamedTuple, TypedDict

from tpi.errors import TpiError


class Traits(NamedTuple):
    """What holds for all of a provider's clusters. Nodes, deploys and job commands read these too."""

    # Nodes are containers on the operator's own machine. Nobody else reaches them, and their GPUs are placeholders.
    on_this_machine: bool = False
    # Nodes share a kernel that tpi does not manage.
    containers: bool = False
    # A node has a new address and an empty disk each time that it starts, and may be on another machine.
    ephemeral_nodes: bool = False
    # The machines were there before tpi. It cannot switch them off or get others, and nothing else guards their ports.
    borrowed_machines: bool = False
    # A cloud charges for the machines.
    billed: bool = False
    # Its regions are Amazon's, so a workspace whose state is on one laptop gets an S3 bucket for it there.
    state_in_s3: bool = False
    # Seconds for a node to stop, and to start. They are Slurm's SuspendTimeout and ResumeTimeout.
    stop_within: int = 5
    start_within: int = 0

    @property
    def can_stop(self) -> bool:
        return not self.borrowed_machines


TRAITS = {
    "local": Traits(on_this_machine=True, containers=True, start_within=120),
    "ssh": Traits(borrowed_machines=True),
    "aws": Traits(billed=True, state_in_s3=True, stop_within=60, start_within=1800),
    "kubernetes": Traits(containers=True, ephemeral_nodes=True, start_within=900),
}
NAMES = tuple(TRAITS)
DEFAULT = "local"


def traits_of(provider: str) -> Traits:
    if provider not in TRAITS:
        raise TpiError(f"This tpi does not know the provider '{provider}'. Install a newer one.")
    return TRAITS[provider]


class Site(TypedDict, total=False):
    """Where a cluster or some storage is. It is chosen at its creation, and each provider reads only its own keys."""

    # Any storage:
    existing: bool  # The data was there before tpi.
    # Any bucket:
    bucket: str
    region: str
    endpoint: str
    anonymous: bool
    profile: str
    # local:
    engine: str
    hub: str
    ssh_port: int
    s3_port: int
    accounts: bool
    # ssh:
    host: str
    port: int
    user: str
    host_key: str
    clients: list[str]
    server: str
    path: str
    options: str
    # aws:
    account: str
    network: str
    network_uuid: str
    vpc: str
    nat: bool
    zone: str
    security_group: str
    # kubernetes:
    context: str
    namespace: str
    storage_class: str
    claim: str
    # Added by the client, to a descriptor in its own cache:
    connected_as: str
    archived_for: str
