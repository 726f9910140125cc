"""The `groups` of a stack file: further kinds of worker, beside the one that its top-level keys describe."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from tpi.formats.descriptor import FIRST_GROUP
from tpi.node.slurm import priorities
from tpi.spec.job_parts import MAX_NODES
from tpi.spec.reading import Model
from tpi.spec.values import Count, Dollars, Patience, Text

MAX_NAME, MAX_GROUPS = 16, 16
_SLURMS_WORDS = ("all", "default")


def _name(name: str) -> str:
    if len(name) > MAX_NAME or not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name):
        tidy = re.sub(r"^[^a-z]+|[^a-z0-9]+$", "", re.sub(r"[^a-z0-9]+", "-", name.lower())[:MAX_NAME])
        raise ValueError(
            f"a group's name has up to {MAX_NAME} lower-case letters, digits and dashes, and starts with a letter."
            + (f" Did you mean '{tidy}'?" if tidy else "")
        )
    if name == FIRST_GROUP:
        raise ValueError("this is the name of the group that the top-level keys describe. Choose another.")
    if name in (priorities.PLAIN, *priorities.PARTITIONS, *_SLURMS_WORDS):
        raise ValueError("a group is also a partition, and in Slurm this name is taken. Choose another.")
    return name


GroupName = Annotated[Text, AfterValidator(_name)]


class GroupKeys(Model):
    """`GroupSpec` adds each provider's own table to these."""

    instance_type: Text
    nodes: Count = Field(1, ge=0, le=MAX_NODES)
    price_per_node_hour: Dollars | None = None
    idle_stop: Patience = None  # The cluster's, unless it is given.


def key_of(group: str, key: str) -> str:
    """Where the file has one of a group's keys, for a message."""
    return key if group == FIRST_GROUP else f"groups.{group}.{key}"


def require_distinct(groups: Iterable[str]) -> None:
    """A node's name has its group's without the dashes."""
    seen: dict[str, str] = {}
    for group in groups:
        if (other := seen.setdefault(group.replace("-", ""), group)) != group:
            raise ValueError(f"groups: the nodes of '{other}' and '{group}' would have the same names. Rename one.")


def last_of_each_group(workers: Mapping[str, str]) -> list[str]:
    """`workers` has each one's group."""
    return list({group: node for node, group in workers.items()}.values())
