"""Launch templates, which are the only way to give an instance several network cards."""

from collections.abc import Callable
from typing import TypeVar

import pulumi
import pulumi_aws as aws
from pulumi import Output

from tpi.components.aws.scope import Scope
from tpi.components.plugin.properties import Json
from tpi.components.settings import Settings
from tpi.formats.descriptor import FIRST_GROUP
from tpi.providers.aws.hardware import Interface
from tpi.providers.aws.quote import bought
from tpi.spec.cluster import ClusterSpec, NodeGroup
from tpi.spec.providers.aws import AwsCluster

T = TypeVar("T")

_MARKETS: dict[str, Json] = {
    "spot": {
        "market_type": "spot",
        "spot_options": {
            "spot_instance_type": "persistent",
            "instance_interruption_behavior": "stop",
            "valid_until": "2099-01-01T00:00:00Z",  # In a template, the default is a week.
        },
    },
    "spot-once": {"market_type": "spot", "spot_options": {"spot_instance_type": "one-time"}},
    "capacity-block": {"market_type": "capacity-block"},
}
PLAIN = [Interface(card=0, device=0, type="interface")]


def table_of(spec: ClusterSpec) -> AwsCluster:
    assert spec.aws
    return spec.aws


class Group:
    """A group of workers, as the component's arguments describe it."""

    def __init__(self, settings: Settings[ClusterSpec], name: str) -> None:
        self._settings, self.name = settings, name
        self.table = bought(settings.layout.group(name))  # Only its `purchase` is sure to be plain.
        # What the names of its own resources end with. No id and no group has a dot.
        self.suffix = "" if name == FIRST_GROUP else f".{name}"

    def get(self, derive: Callable[[NodeGroup], T]) -> Output[T]:
        return self._settings.get(lambda spec: derive(spec.group(self.name)))


def _reservation_target(reservation: str | None) -> Json:
    return {"capacity_reservation_target": {"capacity_reservation_id": reservation}} if reservation else None


def template(
    scope: Scope,
    part: str,
    interfaces: pulumi.Input[list[Interface]],
    subnet: Output[str],
    groups: list[Output[str]],
    workers: Group | None,
    placement_group: Output[Json] | None = None,
) -> aws.ec2.LaunchTemplate:
    """`workers` says how the machines are bought. It is None for a jumphost, which is always on demand."""

    def attached(cards: list[Interface]) -> list[Json]:
        return [
            aws.ec2.LaunchTemplateNetworkInterfaceArgs(
                network_card_index=int(card["card"]),
                device_index=int(card["device"]),
                interface_type=card["type"],
                subnet_id=subnet,
                security_groups=groups,
                delete_on_termination="true",
            )
            for card in cards
        ]

    table = workers.table if workers else None
    tagged = ["network-interface", "spot-instances-request"] if table and table.is_spot else ["network-interface"]
    return aws.ec2.LaunchTemplate(
        f"{scope.name}-{part}",
        network_interfaces=Output.from_input(interfaces).apply(attached),
        instance_market_options=_MARKETS.get(table.purchase) if table else None,
        capacity_reservation_specification=workers.get(lambda group: _reservation_target(bought(group).reservation))
        if workers
        else None,
        placement=None if placement_group is None else {"group_name": placement_group},
        tag_specifications=[{"resource_type": kind, "tags": scope.own_tags()} for kind in tagged],
        tags=scope.tags(part),
        opts=scope.options(),
    )
