"""Launch templates, which are the only way to give an instance several network cards."""

from typing import Any

import pulumi
import pulumi_aws as aws

from tpi.components.aws.scope import Scope
from tpi.spec.providers.aws import AwsCluster

_MARKETS: dict[str, Any] = {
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
PLAIN = [{"card": 0, "device": 0, "type": "interface"}]


def template(
    scope: Scope,
    part: str,
    interfaces: pulumi.Input[list[dict[str, Any]]],
    subnet: pulumi.Output[str],
    groups: list[pulumi.Output[str]],
    bought: AwsCluster | None,
    placement_group: pulumi.Output[Any] | None = None,
) -> aws.ec2.LaunchTemplate:
    """`bought` is None for a jumphost, which is always on demand."""

    def attached(cards: list[dict[str, Any]]) -> list[Any]:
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

    tagged = ["network-interface", *["spot-instances-request"] * bool(bought and bought.is_spot)]
    target: Any = (
        bought
        and bought.reservation
        and {"capacity_reservation_target": {"capacity_reservation_id": bought.reservation}}
    )
    return aws.ec2.LaunchTemplate(
        f"{scope.name}-{part}",
        network_interfaces=pulumi.Output.from_input(interfaces).apply(attached),
        instance_market_options=_MARKETS.get(bought.purchase) if bought else None,
        capacity_reservation_specification=target or None,
        placement=None if placement_group is None else {"group_name": placement_group},
        tag_specifications=[{"resource_type": kind, "tags": scope.own_tags()} for kind in tagged],
        tags=scope.tags(part),
        opts=scope.options(),
    )
