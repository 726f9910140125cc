"""The provider's side of a network: its identity and its guard."""

import uuid
from pathlib import Path

from tpi.clusters.networks import still_used
from tpi.components.plugin.identity import refuse_if_newer
from tpi.components.plugin.kind import Kind, Values
from tpi.errors import TpiError, protected
from tpi.providers.aws import leftovers, network
from tpi.providers.discovery import Found
from tpi.remote import aws_api
from tpi.remote.aws_api import Api, filters, unless_code
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace


class NetworkIdentity(Kind):
    def check(self, old: Values, new: Values) -> None:
        if not old:
            return
        refuse_if_newer(old["network"], old["tpi_version"])
        network.check_edit(old, new)

    def create(self, inputs: Values) -> tuple[str, Values]:
        site = {"region": inputs["region"], "account": aws_api.account(inputs["region"])}
        identity = {"uuid": str(uuid.uuid4()), "site": site, "nat_zone": min(inputs["zones"], default="")}
        self.update(identity, inputs)
        return str(identity["uuid"]), identity

    def adopt(self, inputs: Values, found: Found) -> tuple[str, Values]:
        return found.uuid, self.create(inputs)[1] | {"uuid": found.uuid, **found.facts}

    def update(self, state: Values, inputs: Values) -> Values:
        ec2 = Api(state["site"])
        zones = ec2.all("describe_availability_zones", "AvailabilityZones[].ZoneName")
        for zone in set(inputs["zones"]) - set(zones):
            raise TpiError(f"aws.zones: this account has no {zone}. It has {', '.join(zones)}.")
        if inputs.get("vpc"):
            _check_existing(ec2, inputs["vpc"], inputs["subnets"])
        return {}

    def delete(self, state: Values) -> None:
        leftovers.recover(state["network"], state["uuid"], state["site"])


def _check_existing(ec2: Api, vpc: str, subnets: dict[str, dict[str, str]]) -> None:
    in_vpc = filters({"vpc-id": vpc})
    zones = {
        each["SubnetId"]: each["AvailabilityZone"] for each in ec2.all("describe_subnets", "Subnets", Filters=in_vpc)
    }
    tables = ec2.all("describe_route_tables", "RouteTables", Filters=in_vpc)
    routes = {
        "main" if link.get("Main") else link.get("SubnetId"): table["Routes"]
        for table in tables
        for link in table["Associations"]
    }
    for zone, sides in subnets.items():
        for side, subnet in sides.items():
            place = f"aws.subnets.{zone}.{side}: {subnet}"
            if zones.get(subnet) != zone:
                raise TpiError(f"{place} is not a subnet of {vpc} in {zone}.")
            out = [
                r for r in routes.get(subnet, routes.get("main", [])) if r.get("DestinationCidrBlock") == "0.0.0.0/0"
            ]
            if not out or out[0].get("GatewayId", "").startswith("igw-") != (side == "public"):
                way = "an internet gateway" if side == "public" else "NAT, since workers have no public address"
                raise TpiError(f"{place} needs a default route through {way}.")
    with unless_code("Unauthorized"):
        if not ec2("describe_vpc_attribute", VpcId=vpc, Attribute="enableDnsHostnames")["EnableDnsHostnames"]["Value"]:
            raise TpiError(f"aws.vpc: turn on DNS hostnames in {vpc}. Nodes find EFS by name.")


class NetworkGuard(Kind):
    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["descriptor"]["uuid"], {}

    def delete(self, state: Values) -> None:
        descriptor, workspace = state["descriptor"], Workspace.around(Path.cwd())
        refuse_if_newer(descriptor["id"], state["tpi_version"])
        if state["deletion_protection"]:
            raise protected("network", descriptor["id"])
        if users := stacks.on_network(stacks.read(workspace), descriptor["uuid"]) if workspace else []:
            raise still_used(descriptor["id"], users)
        if descriptor["nat"]:  # Other workspaces, and other tools, may have put things in it too.
            groups = Api(descriptor).all(
                "describe_security_groups", "SecurityGroups", Filters=filters({"vpc-id": descriptor["vpc"]})
            )
            if others := {
                aws_api.tag(g, aws_api.STACK_TAG) or g["GroupId"] for g in groups if g["GroupName"] != "default"
            }:
                raise still_used(descriptor["id"], sorted(others))
