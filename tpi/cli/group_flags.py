"""The flags of `tpi cluster create` and `edit` that describe node groups."""

import re
from typing import Annotated

import typer

from tpi.errors import BadInput

NewGroups = Annotated[
    list[str] | None,
    typer.Option(
        "--group", metavar="NAME=TYPE[:NODES]", help="Another kind of worker, as in cpu=32xCPU:2. Repeatable."
    ),
]
EditedGroup = Annotated[
    str | None,
    typer.Option(
        "--group",
        metavar="NAME[=TYPE[:NODES]]",
        help="The node group that --nodes, --type and --idle-stop are for. With a type, it is added if it is new.",
    ),
]
RemovedGroup = Annotated[str | None, typer.Option(metavar="NAME", help="Remove this node group.")]

KEYS = ("nodes", "instance_type", "idle_stop")


def parse(flag: str) -> tuple[str, dict[str, object]]:
    """The group's name, and those of its keys that the flag gives."""
    if not (match := re.fullmatch(r"([^=:]+)(?:=([^=:]+)(?::([0-9]{1,9}))?)?", flag.strip())):
        raise BadInput(f"--group {flag}: expected NAME=TYPE or NAME=TYPE:NODES, such as cpu=32xCPU:2.")
    keys = {"instance_type": match[2], "nodes": match[3] and int(match[3])}
    return match[1], {key: value for key, value in keys.items() if value is not None}


def table(flags: list[str] | None) -> dict[str, dict[str, object]] | None:
    """The `groups` of a new stack file."""
    groups: dict[str, dict[str, object]] = {}
    for name, keys in map(parse, flags or ()):
        if name in groups:
            raise BadInput(f"--group {name}: it is given twice.")
        if not keys:
            raise BadInput(f"--group {name}: it needs a type, as in {name}=32xCPU:2.")
        groups[name] = keys
    return groups or None
