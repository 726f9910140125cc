"""What a provider finds of a stack by its labels, and how that reaches the program and tpi's provider."""

import dataclasses
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

VARIABLE = "TPI_ADOPTING"  # Names the file that holds a Found, during the update that adopts it.


class Label(NamedTuple):
    """Something of a stack's name and kind."""

    uuid: str  # Empty if it has no room for one.
    state: str | None = None  # The backend that it says it is in.


@dataclass
class Found:
    uuid: str
    site: dict[str, Any] = field(default_factory=dict)  # What was chosen as it was made.
    running: dict[str, bool] = field(default_factory=dict)  # For each node of a cluster that exists.
    may_lack_workers: bool = False  # As a stop has given them up.
    descriptor: dict[str, Any] | None = None  # The cluster's own copy, if that is within reach.
    host_keys: dict[str, str] = field(default_factory=dict)
    imports: dict[str, dict[str, str]] = field(default_factory=dict)  # Ids for pulumi-aws, by type and name.
    facts: dict[str, Any] = field(default_factory=dict)  # For the provider's own resources.
    differences: list[str] = field(default_factory=list)  # Where the stack file does not say what is there.
    unread: str = ""  # Why the descriptor of a cluster that runs is out of reach.

    def save(self, path: Path) -> dict[str, str]:
        """Gives the variables for the engine."""
        path.write_text(json.dumps(dataclasses.asdict(self)), encoding="utf-8")
        return {VARIABLE: str(path)}


def being_adopted() -> Found | None:
    path = os.environ.get(VARIABLE)
    return Found(**json.loads(Path(path).read_bytes())) if path else None
