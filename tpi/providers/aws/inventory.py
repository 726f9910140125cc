"""All that carries a stack's UUID in AWS, under the types and names that the components give it, with ids to import."""

import json
import re

from tpi.formats.providers import Site
from tpi.providers.aws import leftovers
from tpi.providers.aws.described import Described
from tpi.providers.discovery import Found
from tpi.remote import aws_api
from tpi.remote.aws_api import Api, ignoring_codes

# For each part of a bucket, the call that reads it.
_OF_A_BUCKET = {
    "BucketPublicAccessBlock": "get_public_access_block",
    "BucketServerSideEncryptionConfiguration": "get_bucket_encryption",
    "BucketVersioning": "get_bucket_versioning",
    "BucketLifecycleConfiguration": "get_bucket_lifecycle_configuration",
    "BucketPolicy": "get_bucket_policy",
    "BucketReplicationConfig": "get_bucket_replication",
}


def token(module: str, kind: str) -> str:
    return f"aws:{module}/{kind[0].lower()}{kind[1:]}:{kind}"


def _name(thing: Described) -> str:
    return aws_api.tag(thing, "Name") or ""


class Inventory:
    """Each method adds to `found.imports`."""

    def __init__(self, stack: str, found: Found, site: Site) -> None:
        self.stack, self.found, self.site = stack, found, site
        self.address: str | None = None
        self._ec2, self._tagged = Api(site), aws_api.tagged(found.uuid)

    def _add(self, module: str, kind: str, name: str, its_id: str) -> None:
        ids = self.found.imports.setdefault(token(module, kind), {})
        if ids.setdefault(name, its_id) != its_id:
            self.found.differences.append(f"{ids[name]} and {its_id} are both its {name}. Delete the one not in use.")

    def _of_ec2(self, kind: str, describe: str, path: str, key: str, filters: str = "Filters") -> list[Described]:
        things = self._ec2.all(describe, path, **{filters: self._tagged})
        for each in things:
            self._add("ec2", kind, _name(each), each[key])
        return things

    def network(self) -> tuple[Described, list[Described], list[Described]]:
        """Gives the VPC, its subnets and its NAT gateways."""
        vpcs = self._of_ec2("Vpc", "describe_vpcs", "Vpcs", "VpcId")
        subnets = self._of_ec2("Subnet", "describe_subnets", "Subnets", "SubnetId")
        alive = "[?State=='available' || State=='pending']"
        nats = self._of_ec2("NatGateway", "describe_nat_gateways", f"NatGateways{alive}", "NatGatewayId", "Filter")
        self._of_ec2("InternetGateway", "describe_internet_gateways", "InternetGateways", "InternetGatewayId")
        self._of_ec2("Eip", "describe_addresses", "Addresses", "AllocationId")
        self._of_ec2("VpcEndpoint", "describe_vpc_endpoints", "VpcEndpoints[?State!='deleted']", "VpcEndpointId")
        names = {subnet["SubnetId"]: _name(subnet) for subnet in subnets}
        for table in self._of_ec2("RouteTable", "describe_route_tables", "RouteTables", "RouteTableId"):
            if any(route.get("DestinationCidrBlock") == "0.0.0.0/0" for route in table["Routes"]):
                self._add("ec2", "Route", _name(table), f"{table['RouteTableId']}_0.0.0.0/0")
            for subnet in names.keys() & {link.get("SubnetId") for link in table["Associations"]}:
                self._add("ec2", "RouteTableAssociation", names[subnet], f"{subnet}/{table['RouteTableId']}")
        return vpcs[0], subnets, nats

    def security_groups(self) -> dict[str, str]:
        """Gives the part of the stack that each id is."""
        groups = self._ec2.all("describe_security_groups", "SecurityGroups", Filters=self._tagged)
        for group in groups:
            self._add("ec2", "SecurityGroup", f"tpi-{_name(group)}", group["GroupId"])
        return {group["GroupId"]: _name(group).removeprefix(f"{self.stack}-") for group in groups}

    def rules(self) -> list[str]:
        """A cluster's groups, with the rules that tpi gave them. Gives who may reach SSH."""
        parts, admitted = self.security_groups(), []
        for group, part in parts.items():
            wanted = aws_api.filters({"group-id": group})
            for rule in self._ec2.all("describe_security_group_rules", "SecurityGroupRules", Filters=wanted):
                peer = parts.get(rule.get("ReferencedGroupInfo", {}).get("GroupId"))
                match part, rule["IsEgress"], peer, rule.get("CidrIpv4"), rule.get("ToPort", -1):
                    case "nodes", _, "nodes", _, -1:
                        name = "peers"
                    case "nodes", True, _, "0.0.0.0/0", -1:
                        name = "world"
                    case "state", False, "nodes", _, _:
                        name = "state"
                    case "login", False, _, str(cidr), 22:
                        name = f"ssh-{cidr}"
                        admitted.append(cidr)
                    case _:
                        continue
                kind = "SecurityGroupEgressRule" if rule["IsEgress"] else "SecurityGroupIngressRule"
                self._add("vpc", kind, f"{self.stack}-{name}", rule["SecurityGroupRuleId"])
        return admitted

    def roles(self) -> None:
        iam, path = Api(self.site, "iam"), leftovers.iam_path(self.found.uuid)
        for each in iam.all("list_roles", f"Roles[?Path=='{path}']", PathPrefix=path):
            role, trusted = each["RoleName"], json.dumps(each["AssumeRolePolicyDocument"])
            if match := re.search(r'"sts:ExternalId": \[?"(\w+)"', trusted):
                self.found.facts["controller_token"] = match[1]
            self._add("iam", "Role", _name(iam("list_role_tags", RoleName=role)), role)
            for policy in iam.all("list_role_policies", "PolicyNames", RoleName=role):
                self._add("iam", "RolePolicy", f"{self.stack}-{policy}", f"{role}:{policy}")
        profiles = f"InstanceProfiles[?Path=='{path}'].InstanceProfileName"
        for profile in iam.all("list_instance_profiles", profiles, PathPrefix=path):
            self._add("iam", "InstanceProfile", f"{self.stack}-node", profile)

    def machines(self, login: str) -> dict[str, Described]:
        """Gives each node's instance."""
        self._of_ec2("LaunchTemplate", "describe_launch_templates", "LaunchTemplates", "LaunchTemplateId")
        self._of_ec2("PlacementGroup", "describe_placement_groups", "PlacementGroups", "GroupName")
        for address in self._of_ec2("Eip", "describe_addresses", "Addresses", "AllocationId"):
            if link := address.get("AssociationId"):
                self.address = address["PublicIp"]
                self._add("ec2", "EipAssociation", login, link)
        instances = aws_api.instances(self.site, self.found.uuid)
        for each in instances:
            self._add("ec2", "Instance", str(aws_api.tag(each, aws_api.NODE_TAG)), each["InstanceId"])
        return {str(aws_api.tag(each, aws_api.NODE_TAG)): each for each in instances}

    def efs(self, *, by_zone: bool) -> list[Described]:
        """A volume has a mount target in each zone, and a cluster's state has one."""
        efs, volumes = Api(self.site, "efs"), leftovers.file_systems(self.site, "efs", self.found.uuid)
        for volume in volumes:
            self._add("efs", "FileSystem", _name(volume), its_id := volume["FileSystemId"])
            for target in efs.all("describe_mount_targets", "MountTargets", FileSystemId=its_id):
                name = f"{self.stack}-{target['AvailabilityZoneName']}" if by_zone else _name(volume)
                self._add("efs", "MountTarget", name, target["MountTargetId"])
            with ignoring_codes("PolicyNotFound"):
                backups = by_zone and efs("describe_backup_policy", FileSystemId=its_id)["BackupPolicy"]["Status"]
                if backups == "ENABLED":
                    self._add("efs", "BackupPolicy", self.stack, its_id)
        return volumes

    def fsx(self) -> list[Described]:
        volumes = leftovers.file_systems(self.site, "fsx", self.found.uuid)
        for volume in volumes:
            self._add("fsx", "OpenZfsFileSystem", _name(volume), volume["FileSystemId"])
        return volumes

    def buckets(self, first: str) -> list[str]:
        """A bucket and its replicas. Gives their regions."""
        regions = []
        for bucket in Api(self.site, "s3").all("list_buckets", "Buckets[].Name"):
            if not bucket.startswith(first):
                continue
            replica = bucket.removeprefix(first)
            regions.append(region := replica.lstrip("-") or self.site["region"])
            name, its_id = self.stack + replica, f"{bucket}@{region}" if replica else bucket
            self._add("s3", "Bucket", name, its_id)
            for kind, call in _OF_A_BUCKET.items():
                with ignoring_codes("NoSuch", "NotFound"):
                    if Api(self.site | {"region": region}, "s3")(call, Bucket=bucket).keys() - {"ResponseMetadata"}:
                        self._add("s3", kind, name, its_id)
        return regions
