"""The resources of a network that tpi makes."""

import pulumi
import pulumi_aws as aws
from pulumi import Output

from tpi.components.aws.scope import Scope
from tpi.components.base import Declared
from tpi.components.settings import Settings
from tpi.spec.network import NetworkSpec

_SIDES = ("public", "private")
_RECOVERED = [
    f"aws:ec2/{name[0].lower()}{name[1:]}:{name}"
    for name in ("NatGateway", "VpcEndpoint", "Eip", "RouteTable", "Subnet", "InternetGateway")
]


def declare(scope: Scope, settings: Settings[NetworkSpec]) -> Declared:
    """A VPC with two subnets in each zone, and one NAT gateway. Its values are the descriptor's `vpc` and `zones`."""
    name, nat_zone = scope.name, scope.identity["nat_zone"]

    def range_of(zone: str, side: str) -> Output[str]:
        return settings.get(lambda spec: spec.aws.ranges(zone)[side])

    vpc = aws.ec2.Vpc(
        name,
        cidr_block=settings.get(lambda spec: spec.aws.cidr),
        enable_dns_support=True,
        enable_dns_hostnames=True,
        tags=scope.tags(),
        opts=scope.options(),
    )
    scope.after = [scope.recovery(_RECOVERED, vpc)]
    tables = {
        side: aws.ec2.RouteTable(f"{name}-{side}", vpc_id=vpc.id, tags=scope.tags(side), opts=scope.options())
        for side in _SIDES
    }
    zones: dict[str, dict[str, Output[str]]] = {}
    ready: list[pulumi.Resource] = []
    for zone in settings.layout.aws.zones:
        for side in _SIDES:
            part = f"{side}-{zone[-1]}"
            subnet = aws.ec2.Subnet(
                f"{name}-{part}",
                vpc_id=vpc.id,
                availability_zone=zone,
                cidr_block=range_of(zone, side),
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
        subnet_id=Output.all(nat_zone, zones).apply(lambda known: known[1][known[0]]["public"]),
        tags=scope.tags(),
        opts=scope.options(gateway),
    )
    ways: dict[str, pulumi.Inputs] = {"public": {"gateway_id": gateway.id}, "private": {"nat_gateway_id": nat.id}}
    for side, way in ways.items():
        route: pulumi.Inputs = {"route_table_id": tables[side].id, "destination_cidr_block": "0.0.0.0/0", **way}
        ready.append(aws.ec2.Route(f"{name}-{side}", **route, opts=scope.options()))
    # Free, and keeps checkpoints from being charged for by the gigabyte at the NAT gateway.
    endpoint = aws.ec2.VpcEndpoint(
        f"{name}-s3",
        vpc_id=vpc.id,
        service_name=Output.concat("com.amazonaws.", scope.region, ".s3"),
        vpc_endpoint_type="Gateway",
        route_table_ids=[each.id for each in tables.values()],
        tags=scope.tags("s3"),
        opts=scope.options(),
    )
    return Declared([*ready, endpoint], {"vpc": vpc.id, "zones": zones})
