"""The kinds of resource that a network has: its identity and its guard."""

import uuid
from pathlib import Path

from tpi.clusters.networks import still_used
from tpi.components.plugin.identity import refuse_if_newer
from tpi.components.plugin.kind import Kind
from tpi.errors import TpiError, deletion_protection_error
from tpi.formats import resource_types
from tpi.formats.network_descriptor import Subnets
from tpi.formats.providers import Site
from tpi.formats.resource_types import NetworkInputs
from tpi.providers.aws import leftovers, network
from tpi.providers.discovery import Found
from tpi.remote import aws_api
from tpi.remote.aws_api import Api, filters, ignoring_codes
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

Identity = resource_types.NetworkIdentity
Guard = resource_types.NetworkGuard


class NetworkIdentity(Kind[NetworkInputs, Identity]):
    """All else in a network depends on this, so an edit that it refuses changes nothing."""

    def check(self, old: NetworkInputs, new: NetworkInputs) -> None:
        if not old:
            return
        refuse_if_newer(old["network"], old["tpi_version"])
        network.check_edit(old, new)

    def create(self, inputs: NetworkInputs) -> tuple[str, Identity]:
        site: Site = {"region": inputs["region"], "account": aws_api.account(inputs["region"])}
        identity: Identity = {"uuid": str(uuid.uuid4()), "site": site, "nat_zone": min(inputs["zones"], default="")}
        self.update(identity, inputs)
        return identity["uuid"], identity

    def adopt(self, inputs: NetworkInputs, found: Found) -> tuple[str, Identity]:
        identity = self.create(inputs)[1]
        return found.uuid, identity | {
            "uuid": found.uuid,
            "nat_zone": str(found.facts.get("nat_zone", identity["nat_zone"])),
        }

    def update(self, state: Identity, inputs: NetworkInputs) -> None:
        ec2 = Api(state["site"])
        zones = ec2.all("describe_availability_zones", "AvailabilityZones[].ZoneName")
        if lacking := set(inputs["zones"]) - set(zones):
            raise TpiError(f"aws.zones: this account has no {min(lacking)}. It has {', '.join(zones)}.")
        if vpc := inputs.get("vpc"):
            _check_existing(ec2, vpc, inputs["subnets"])

    def delete(self, state: Identity) -> None:
        leftovers.recover(state["network"], state["uuid"], state["site"])


def _check_existing(ec2: Api, vpc: str, subnets: dict[str, Subnets]) -> None:
    """Raise unless a VPC that was there before has the routes and the DNS that nodes need."""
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
        for side, subnet in (("private", sides["private"]), ("public", sides["public"])):
            place = f"aws.subnets.{zone}.{side}: {subnet}"
            if zones.get(subnet) != zone:
                raise TpiError(f"{place} is not a subnet of {vpc} in {zone}.")
            out = [
                r for r in routes.get(subnet, routes.get("main", [])) if r.get("DestinationCidrBlock") == "0.0.0.0/0"
            ]
            if not out or out[0].get("GatewayId", "").startswith("igw-") != (side == "public"):
                way = "an internet gateway" if side == "public" else "NAT, since workers have no public address"
                raise TpiError(f"{place} needs a default route through {way}.")
    with ignoring_codes("Unauthorized"):
        if not ec2("describe_vpc_attribute", VpcId=vpc, Attribute="enableDnsHostnames")["EnableDnsHostnames"]["Value"]:
            raise TpiError(f"aws.vpc: turn on DNS hostnames in {vpc}. Nodes find EFS by name.")


class NetworkGuard(Kind[Guard, Guard]):
    """A network's last resource. It refuses a destroy while anything is in the network."""

    def create(self, inputs: Guard) -> tuple[str, Guard]:
        return inputs["descriptor"]["uuid"], {}

    def delete(self, state: Guard) -> None:
        descriptor, workspace = state["descriptor"], Workspace.around(Path.cwd())
        refuse_if_newer(descriptor["id"], state["tpi_version"])
        if state["deletion_protection"]:
            raise deletion_protection_error("network", descriptor["id"])
        if workspace and (users := stacks.on_network(stacks.read(workspace), descriptor["uuid"])):
            raise still_used(descriptor["id"], users)
        if descriptor["nat"]:  # Other workspaces, and other tools, may have put things in it too.
            groups = Api({"region": descriptor["region"], "account": descriptor["account"]}).all(
                "describe_security_groups", "SecurityGroups", Filters=filters({"vpc-id": descriptor["vpc"]})
            )
            if others := {
                aws_api.tag(g, aws_api.STACK_TAG) or g["GroupId"] for g in groups if g["GroupName"] != "default"
            }:
                raise still_used(descriptor["id"], sorted(others))
