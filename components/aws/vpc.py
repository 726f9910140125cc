"""The resources of a network that tpi makes."""

from typing import Any

import pulumi
import pulumi_aws as aws

from tpi.components.aws.scope import Scope
from tpi.spec.providers.aws import AwsNetwork

_RECOVERED = [
    f"aws:ec2/{name[0].lower()}{name[1:]}:{name}"
    for name in ("NatGateway", "VpcEndpoint", "Eip", "RouteTable", "Subnet", "InternetGateway")
]


def declare(
    scope: Scope, table: AwsNetwork, nat_zone: pulumi.Output[str]
) -> tuple[dict[str, Any], list[pulumi.Resource]]:
    """The descriptor's `vpc` and `zones`, and what must exist before they can be used."""
    name = scope.name
    vpc = aws.ec2.Vpc(
        name,
        cidr_block=table.cidr,
        enable_dns_support=True,
        enable_dns_hostnames=True,
        tags=scope.tags(),
        opts=scope.options(),
    )
    scope.after = [scope.recovery(_RECOVERED, vpc)]
    tables = {
        side: aws.ec2.RouteTable(f"{name}-{side}", vpc_id=vpc.id, tags=scope.tags(side), opts=scope.options())
        for side in ("public", "private")
    }
    zones: dict[str, dict[str, pulumi.Output[str]]] = {}
    ready: list[pulumi.Resource] = []
    for zone in table.zones:
        for side, cidr in table.ranges(zone).items():
            part = f"{side}-{zone[-1]}"
            subnet = aws.ec2.Subnet(
                f"{name}-{part}",
                vpc_id=vpc.id,
                availability_zone=zone,
                cidr_block=cidr,
                tags=scope.tags(part),
                opts=scope.options(),
            )
            zones.setdefault(zone, {})[side] = subnet.id
            ready.append(
                aws.ec2.RouteTableAssociation(
                    f"{name}-{part}", subnet_id=subnet.id, route_table_id=tables[side].id, opts=scope.options()
                )
            )

    gateway = aws.ec2.InternetGateway(name, vpc_id=vpc.id, tags=scope.tags(), opts=scope.options())
    address = aws.ec2.Eip(f"{name}-nat", domain="vpc", tags=scope.tags("nat"), opts=scope.options(gateway))
    nat = aws.ec2.NatGateway(
        name,
        allocation_id=address.id,
        subnet_id=pulumi.Output.all(nat_zone, zones).apply(lambda known: known[1][known[0]]["public"]),
        tags=scope.tags(),
        opts=scope.options(gateway),
    )
    ways: dict[str, Any] = {"public": {"gateway_id": gateway.id}, "private": {"nat_gateway_id": nat.id}}
    for side, way in ways.items():
        route = {"route_table_id": tables[side].id, "destination_cidr_block": "0.0.0.0/0", **way}
        ready.append(aws.ec2.Route(f"{name}-{side}", **route, opts=scope.options()))
    # Free, and keeps checkpoints from being charged for by the gigabyte at the NAT gateway.
    endpoint = aws.ec2.VpcEndpoint(
        f"{name}-s3",
        vpc_id=vpc.id,
        service_name=f"com.amazonaws.{table.region}.s3",
        vpc_endpoint_type="Gateway",
        route_table_ids=[each.id for each in tables.values()],
        tags=scope.tags("s3"),
        opts=scope.options(),
    )
    return {"vpc": vpc.id, "zones": zones}, [*ready, endpoint]
