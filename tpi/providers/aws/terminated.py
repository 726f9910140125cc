"""Instances that Pulumi's state still has and EC2 has not, such as the spot workers that a stop has given up.

After an hour EC2 forgets one, and with it the tag by which an operator may terminate it. Pulumi's delete is then
refused, so the instance has to leave the state first.
"""

from collections.abc import Callable
from pathlib import Path

from tpi.formats.resource_types import NodeShape
from tpi.remote import aws_api
from tpi.spec.cluster import ClusterSpec
from tpi.spec.stack_file import StackFile, parse_spec
from tpi.workspace.stacks import Stack

_INSTANCE = "aws:ec2/instance:Instance"


def urns(stack: Stack) -> dict[str, str]:
    """The URN of each, by node."""
    if not (recorded := [item for item in stack.resources if item["type"] == _INSTANCE]) or not stack.identity:
        return {}
    alive = {each["InstanceId"] for each in aws_api.instances(stack.identity["site"], stack.identity["uuid"])}
    return {item["urn"].rpartition("::")[2]: item["urn"] for item in recorded if item.get("id") not in alive}


def in_the_way(stack: Stack, path: Path, shapes: Callable[[str, ClusterSpec], dict[str, NodeShape]]) -> list[str]:
    """The URNs of those that an update would delete. To forget any other would have it launched again."""
    if not (gone := urns(stack)):
        return []
    spec = parse_spec(StackFile(path).source, path)
    before, after = stack.identity["nodes"], shapes(stack.name, spec) if isinstance(spec, ClusterSpec) else {}
    site, uuid = stack.identity["site"], stack.identity["uuid"]
    # Unless a node is on, no edit replaces any.
    is_on = any(each["State"]["Name"] == "running" for each in aws_api.instances(site, uuid))
    return [urn for node, urn in gone.items() if node not in after or (is_on and after[node] != before.get(node))]
