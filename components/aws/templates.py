"""Launch templates, which are the only way to give an instance several network cards."""

import pulumi
import pulumi_aws as aws
from pulumi import Output

from tpi.components.aws.scope import Scope
from tpi.components.plugin.properties import Json
from tpi.components.settings import Settings
from tpi.providers.aws.hardware import Interface
from tpi.spec.cluster import ClusterSpec
from tpi.spec.providers.aws import AwsCluster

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


def _reservation_target(spec: ClusterSpec) -> Json:
    reservation = table_of(spec).reservation
    return {"capacity_reservation_target": {"capacity_reservation_id": reservation}} if reservation else None


def template(
    scope: Scope,
    part: str,
    interfaces: pulumi.Input[list[Interface]],
    subnet: Output[str],
    groups: list[Output[str]],
    workers: Settings[ClusterSpec] | None,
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

    bought = table_of(workers.layout) if workers else None
    tagged = ["network-interface", "spot-instances-request"] if bought and bought.is_spot else ["network-interface"]
    return aws.ec2.LaunchTemplate(
        f"{scope.name}-{part}",
        network_interfaces=Output.from_input(interfaces).apply(attached),
        instance_market_options=_MARKETS.get(bought.purchase) if bought else None,
        capacity_reservation_specification=workers.get(_reservation_target) if workers else None,
        placement=None if placement_group is None else {"group_name": placement_group},
        tag_specifications=[{"resource_type": kind, "tags": scope.own_tags()} for kind in tagged],
        tags=scope.tags(part),
        opts=scope.options(),
    )
