"""Removing what a killed update made and Pulumi never recorded. It is found by its tags.

pulumi-aws cannot adopt it, and it would bill, or stand in the way of the next create or destroy.
"""

import time
from collections.abc import Callable, Collection, Iterable

from tpi.errors import TpiError
from tpi.formats.providers import Site
from tpi.formats.pulumi import Resource
from tpi.node.providers.aws.spot_requests import LIVE
from tpi.providers.aws.described import Described
from tpi.remote import aws_api
from tpi.remote.aws_api import Api, ignoring_codes
from tpi.workspace import recorded

GONE_WITHIN = 1800

INSTANCE = "aws:ec2/instance:Instance"
MOUNT_TARGET = "aws:efs/mountTarget:MountTarget"

# Given a site, a UUID and the ids to keep, removes the others.
Remover = Callable[[Site, str, Collection[str]], None]


def terminate(site: Site, instances: list[Described]) -> None:
    """A lasting spot request goes first, since it would launch another."""
    ec2 = Api(site)
    for instance in instances:
        if request := instance.get("SpotInstanceRequestId"):
            ec2("cancel_spot_instance_requests", SpotInstanceRequestIds=[request])
        else:
            ec2("modify_instance_attribute", InstanceId=instance["InstanceId"], DisableApiTermination={"Value": False})
    if ids := [instance["InstanceId"] for instance in instances]:
        ec2("terminate_instances", InstanceIds=ids)
        ec2.wait("instance_terminated", InstanceIds=ids)


def end_spot_request(site: Site, request: str) -> None:
    """With its instance. One that EC2 launched in place of a terminated one has no tags."""
    ec2, ids = Api(site), {"SpotInstanceRequestIds": [request]}
    with ignoring_codes("NotFound"):
        # Only what is still there is touched: a policy's conditions cannot hold for what has gone.
        if set(ec2.all("describe_spot_instance_requests", "SpotInstanceRequests[].State", **ids)) & set(LIVE):
            ec2("cancel_spot_instance_requests", **ids)
        if launched := ec2.all("describe_spot_instance_requests", "SpotInstanceRequests[].InstanceId", **ids):
            alive = aws_api.filters({"instance-id": launched, "instance-state-name": aws_api.ALIVE})
            if instances := ec2.all("describe_instances", "Reservations[].Instances[].InstanceId", Filters=alive):
                ec2("terminate_instances", InstanceIds=instances)


def _instances(site: Site, uuid: str, keep: Collection[str]) -> None:
    for request in Api(site).all(
        "describe_spot_instance_requests", "SpotInstanceRequests", Filters=aws_api.tagged(uuid)
    ):
        if request["State"] in LIVE and request.get("InstanceId") not in keep:
            end_spot_request(site, request["SpotInstanceRequestId"])
    terminate(site, [each for each in aws_api.instances(site, uuid) if each["InstanceId"] not in keep])


def _remove_all(find: Callable[[], Iterable[str]], keep: Collection[str], delete: Callable[[str], object]) -> None:
    """And wait until they have gone. One that is still being made refuses for a while."""
    deadline = time.monotonic() + GONE_WITHIN
    while True:
        for each in set(find()) - set(keep):
            with ignoring_codes("NotFound", "Incorrect", "InUse", "DependencyViolation", "BadRequest"):
                delete(each)
        if not (left := set(find()) - set(keep)):
            return
        if time.monotonic() > deadline:
            raise TpiError(
                f"AWS has not let go of {', '.join(sorted(left))}, left by an interrupted update. Try again."
            )
        time.sleep(3)


def _of_ec2(describe: str, path: str, delete: str, argument: str, filter_name: str = "Filters") -> Remover:
    def remove(site: Site, uuid: str, keep: Collection[str]) -> None:
        ec2 = Api(site)
        _remove_all(
            lambda: ec2.all(describe, path, **{filter_name: aws_api.tagged(uuid)}),
            keep,
            lambda each: ec2(delete, **{argument: [each] if argument.endswith("Ids") else each}),
        )

    return remove


def file_systems(site: Site, service: str, uuid: str) -> list[Described]:
    found = Api(site, service).all("describe_file_systems", "FileSystems")
    return [each for each in found if aws_api.tag(each, aws_api.UUID_TAG) == uuid]


def _file_systems(service: str) -> Remover:
    def remove(site: Site, uuid: str, keep: Collection[str]) -> None:
        _remove_all(
            lambda: [each["FileSystemId"] for each in file_systems(site, service, uuid)],
            keep,
            lambda each: Api(site, service)("delete_file_system", FileSystemId=each),
        )

    return remove


def _mount_targets(site: Site, uuid: str, keep: Collection[str]) -> None:
    efs, path = Api(site, "efs"), "MountTargets[].MountTargetId"
    ids = [each["FileSystemId"] for each in file_systems(site, "efs", uuid)]
    _remove_all(
        lambda: [target for each in ids for target in efs.all("describe_mount_targets", path, FileSystemId=each)],
        keep,
        lambda each: efs("delete_mount_target", MountTargetId=each),
    )


def iam_path(uuid: str) -> str:
    return f"/tpi/{uuid}/"


def _profiles(site: Site, uuid: str, keep: Collection[str]) -> None:
    iam = Api(site, "iam")
    for profile in iam.all("list_instance_profiles", "InstanceProfiles", PathPrefix=iam_path(uuid)):
        if (name := profile["InstanceProfileName"]) not in keep and profile["Path"] == iam_path(uuid):
            for role in profile["Roles"]:
                iam("remove_role_from_instance_profile", InstanceProfileName=name, RoleName=role["RoleName"])
            iam("delete_instance_profile", InstanceProfileName=name)


def _roles(site: Site, uuid: str, keep: Collection[str]) -> None:
    iam = Api(site, "iam")
    for role in iam.all("list_roles", "Roles", PathPrefix=iam_path(uuid)):
        if (name := role["RoleName"]) not in keep and role["Path"] == iam_path(uuid):
            for policy in iam.all("list_role_policies", "PolicyNames", RoleName=name):
                iam("delete_role_policy", RoleName=name, PolicyName=policy)
            iam("delete_role", RoleName=name)


def _buckets(site: Site, uuid: str, keep: Collection[str]) -> None:
    """A bucket and its replicas. S3 refuses one that holds anything."""
    for name in Api(site, "s3").all("list_buckets", "Buckets[].Name"):
        if name.startswith(site["bucket"]) and name not in keep:
            region = name.removeprefix(site["bucket"]).lstrip("-") or site["region"]
            Api(site | {"region": region}, "s3")("delete_bucket", Bucket=name)


def _gateways(site: Site, uuid: str, keep: Collection[str]) -> None:
    ec2 = Api(site)
    for gateway in ec2.all("describe_internet_gateways", "InternetGateways", Filters=aws_api.tagged(uuid)):
        if (name := gateway["InternetGatewayId"]) not in keep:
            for attached in gateway["Attachments"]:
                ec2("detach_internet_gateway", InternetGatewayId=name, VpcId=attached["VpcId"])
            ec2("delete_internet_gateway", InternetGatewayId=name)


# By Pulumi's type, with what depends on another before it.
_REMOVERS: dict[str, Remover] = {
    INSTANCE: _instances,
    MOUNT_TARGET: _mount_targets,
    "aws:efs/fileSystem:FileSystem": _file_systems("efs"),
    "aws:ec2/launchTemplate:LaunchTemplate": _of_ec2(
        "describe_launch_templates", "LaunchTemplates[].LaunchTemplateId", "delete_launch_template", "LaunchTemplateId"
    ),
    "aws:ec2/placementGroup:PlacementGroup": _of_ec2(
        "describe_placement_groups", "PlacementGroups[].GroupName", "delete_placement_group", "GroupName"
    ),
    "aws:iam/instanceProfile:InstanceProfile": _profiles,
    "aws:iam/role:Role": _roles,
    "aws:fsx/openZfsFileSystem:OpenZfsFileSystem": _file_systems("fsx"),
    "aws:s3/bucket:Bucket": _buckets,
    "aws:ec2/natGateway:NatGateway": _of_ec2(
        "describe_nat_gateways",
        "NatGateways[?State!='deleted'].NatGatewayId",
        "delete_nat_gateway",
        "NatGatewayId",
        "Filter",
    ),
    "aws:ec2/vpcEndpoint:VpcEndpoint": _of_ec2(
        "describe_vpc_endpoints",
        "VpcEndpoints[?State!='deleted'].VpcEndpointId",
        "delete_vpc_endpoints",
        "VpcEndpointIds",
    ),
    "aws:ec2/eip:Eip": _of_ec2("describe_addresses", "Addresses[].AllocationId", "release_address", "AllocationId"),
    "aws:ec2/securityGroup:SecurityGroup": _of_ec2(
        "describe_security_groups", "SecurityGroups[].GroupId", "delete_security_group", "GroupId"
    ),
    "aws:ec2/routeTable:RouteTable": _of_ec2(
        "describe_route_tables", "RouteTables[].RouteTableId", "delete_route_table", "RouteTableId"
    ),
    "aws:ec2/subnet:Subnet": _of_ec2("describe_subnets", "Subnets[].SubnetId", "delete_subnet", "SubnetId"),
    "aws:ec2/internetGateway:InternetGateway": _gateways,
    "aws:ec2/vpc:Vpc": _of_ec2("describe_vpcs", "Vpcs[].VpcId", "delete_vpc", "VpcId"),
}
OF_A_CLUSTER = [
    INSTANCE,
    MOUNT_TARGET,
    "aws:efs/fileSystem:FileSystem",
    "aws:ec2/launchTemplate:LaunchTemplate",
    "aws:ec2/placementGroup:PlacementGroup",
    "aws:iam/instanceProfile:InstanceProfile",
    "aws:iam/role:Role",
    "aws:ec2/eip:Eip",
    "aws:ec2/securityGroup:SecurityGroup",
]


def unrecorded(found: dict[str, dict[str, str]], resources: list[Resource]) -> list[str]:
    """Of the ids that carry a stack's UUID, by type, those that `remove` would take for leftovers of this state."""
    in_state = {(item["type"], item.get("id")) for item in resources}
    every = ((kind, its_id.partition("@")[0]) for kind, ids in found.items() for its_id in ids.values())
    return sorted(its_id for kind, its_id in every if kind in _REMOVERS and (kind, its_id) not in in_state)


def remove(site: Site, uuid: str, types: Collection[str], keep: Collection[str] = ()) -> None:
    for resource_type, remover in _REMOVERS.items():
        if resource_type in types:
            remover(site, uuid, keep)


def interrupted_types(stack: str) -> set[str]:
    """The types of pulumi-aws that a killed update was creating."""
    begun = (step["resource"]["type"] for step in recorded.earlier(stack).pending if step["type"] == "creating")
    return {name for name in begun if name.startswith("aws:")}


def recover(stack: str, uuid: str, site: Site, only: list[str] | None = None) -> None:
    """Nothing that this removes was ever finished, so none of it holds data."""
    if types := {name for name in interrupted_types(stack) if only is None or name in only}:
        remove(site, uuid, types, {item.get("id", "") for item in recorded.now(stack).resources})
