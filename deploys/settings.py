"""What a deploy is given."""

from dataclasses import dataclass, field
from typing import Any

from tpi.formats.descriptor import Descriptor, Node


@dataclass(frozen=True)
class Options:
    """What a stack asks of its nodes beyond the descriptor."""

    packages: list[str] = field(default_factory=list)
    slurm: dict[str, list[str]] = field(default_factory=dict)
    deploys: list[str] = field(default_factory=list)  # From `root`.
    root: str = ""
    driver: str | None = None
    fabric: dict[str, Any] = field(default_factory=dict)
    state_server: str | None = None  # From where this node mounts the state volume over NFS.
    state_on_efs: bool = False
    aws: dict[str, Any] = field(default_factory=dict)
    storage_keys: dict[str, dict[str, Any]] = field(default_factory=dict)  # By UUID. Never in Pulumi's state.
    unreached: str = ""  # Why the update could not reach this node.
    webhook: str | None = None  # Its address, if whoever runs this has it.
    repair: bool = False  # A refresh has found drift, so what was granted or stopped by hand is taken back.


@dataclass(frozen=True)
class NodeSettings:
    # While nodes are configured one by one, `cluster.nodes` has only this node and the login node.
    cluster: Descriptor
    node: Node
    options: Options = field(default_factory=Options)

    @property
    def is_login(self) -> bool:
        """The login node is also Slurm's controller."""
        return self.node.name == self.cluster.login.name
