"""What a provider finds of a stack by its labels, and how that reaches the program and tpi's provider."""

import dataclasses
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tpi.formats import parsing
from tpi.formats.descriptor import Descriptor
from tpi.formats.providers import Site
from tpi.formats.pulumi import Properties

VARIABLE = "TPI_ADOPTING"  # Names the file that holds a Found, during the update that adopts it.


class Label(NamedTuple):
    """Something of a stack's name and kind."""

    uuid: str  # Empty if it has no room for one.
    state: str | None = None  # The backend that it says it is in.


@dataclass
class Found:
    """What is up of one stack."""

    uuid: str
    site: Site = field(default_factory=Site)  # What was chosen as it was made.
    running: dict[str, bool] = field(default_factory=dict)  # For each node of a cluster that exists.
    may_lack_workers: bool = False  # As a stop has given them up.
    descriptor: Properties | None = None  # The cluster's own copy, if that is within reach.
    host_keys: dict[str, str] = field(default_factory=dict)
    imports: dict[str, dict[str, str]] = field(default_factory=dict)  # Ids for pulumi-aws, by type and name.
    facts: Properties = field(default_factory=dict)  # For the provider's own resources.
    differences: list[str] = field(default_factory=list)  # Where the stack file does not say what is there.
    image: str = ""  # One with the system that its nodes have, where the stack file need not say which that is.
    unread: str = ""  # Why the descriptor of a cluster that runs is out of reach.

    def add_descriptor(self, content: str | bytes) -> None:
        """Take the cluster's own copy, and from it the host keys that are not known yet. It may be empty."""
        if content:
            self.descriptor = parsing.loads(Properties, content, "The cluster's own descriptor")
            nodes = Descriptor.from_json(self.descriptor).nodes
            self.host_keys = {node.name: node.host_key for node in nodes} | self.host_keys

    def save(self, path: Path) -> dict[str, str]:
        """Gives the variables for the engine."""
        path.write_text(json.dumps(dataclasses.asdict(self)), encoding="utf-8")
        return {VARIABLE: str(path)}


def being_adopted() -> Found | None:
    """What was found of the stack that this update is adopting. None in any other update."""
    if not (path := os.environ.get(VARIABLE)):
        return None
    data = parsing.loads(object, Path(path).read_bytes(), path)
    parsing.require(Found, data, path)
    return Found(**parsing.known_fields(Found, data))
