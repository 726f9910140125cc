"""Finding an `aws` cluster, storage or network by its tags, and comparing it with its stack file."""

import re

from tpi import text
from tpi.errors import TpiError
from tpi.formats import layout, storage_descriptor
from tpi.formats.descriptor import Descriptor, Node
from tpi.formats.providers import Site
from tpi.node.providers.aws.spot_requests import RELEASED_TAG
from tpi.providers.aws.backings import bucket_name
from tpi.providers.aws.boot import console_key
from tpi.providers.aws.described import Described
from tpi.providers.aws.inventory import Inventory
from tpi.providers.aws.machines import powered
from tpi.providers.aws.quote import bought
from tpi.providers.discovery import Found, Label
from tpi.remote import aws_api, ssh_hosts
from tpi.remote.aws_api import Api, ignoring_codes
from tpi.spec.cluster import ClusterSpec, NodeGroup
from tpi.spec.names import ADMIN_USER
from tpi.spec.network import NetworkSpec
from tpi.spec.providers import ec2
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec


def labels(stack: str, spec: Spec) -> list[Label]:
    """From what a stack makes first and deletes last: a VPC, a file system or a bucket."""
    assert spec.aws
    site: Site = {"region": spec.aws.region}
    if isinstance(spec, NetworkSpec):
        things = Api(site).all("describe_vpcs", "Vpcs", Filters=aws_api.filters({f"tag:{aws_api.STACK_TAG}": stack}))
    elif isinstance(spec, ClusterSpec):
        things = _file_systems(site, ["efs"], f"{stack}-state")
    elif spec.type == "shared":
        things = _file_systems(site, ["efs", "fsx"], f"{stack}-data")
    else:
        things = _buckets(site, stack)
    ours = (each for each in things if aws_api.tag(each, aws_api.STACK_TAG) == stack)
    return [
        Label(uuid, aws_api.tag(each, aws_api.STATE_TAG))
        for each in ours
        if (uuid := aws_api.tag(each, aws_api.UUID_TAG))
    ]


def _file_systems(site: Site, services: list[str], name: str) -> list[Described]:
    found = [each for service in services for each in Api(site, service).all("describe_file_systems", "FileSystems")]
    states = ((each, each.get("LifeCycleState") or each.get("Lifecycle") or "") for each in found)
    alive = (each for each, state in states if state.lower() not in ("deleting", "deleted"))
    return [each for each in alive if aws_api.tag(each, "Name") == name]


def _buckets(site: Site, stack: str) -> list[Described]:
    s3, found = Api(site, "s3"), []
    for name in s3.all("list_buckets", "Buckets[].Name"):
        if re.fullmatch(re.escape(bucket_name(stack, "")) + "[0-9a-f]{8}", name):
            with ignoring_codes("NoSuchTagSet", "NoSuchBucket"):
                found.append({"Tags": s3("get_bucket_tagging", Bucket=name)["TagSet"]})
    return found


def examine(stack: str, spec: Spec, uuid: str, cached: Descriptor | None) -> Found:
    assert spec.aws
    site: Site = {"region": spec.aws.region, "account": aws_api.account(spec.aws.region)}
    things = Inventory(stack, Found(uuid), site)
    if isinstance(spec, NetworkSpec):
        _network(things, spec)
    elif isinstance(spec, ClusterSpec):
        things.found.host_keys = {node.name: node.host_key for node in cached.nodes} if cached else {}
        _cluster(things, spec)
    elif spec.type == "shared":
        _volume(things, spec)
    else:
        _bucket(things, spec)
    return things.found


def _network(things: Inventory, spec: NetworkSpec) -> None:
    found, (vpc, subnets, nats) = things.found, things.network()
    zones = {subnet["SubnetId"]: subnet["AvailabilityZone"] for subnet in subnets}
    found.facts = {"nat_zone": zones[nats[0]["SubnetId"]]} if nats else {}
    if vpc["CidrBlock"] != spec.aws.cidr:
        found.differences.append(f"aws.cidr: it is {vpc['CidrBlock']}.")
    if unlisted := {*zones.values()} - {*spec.aws.zones}:
        found.differences.append(f"aws.zones: it has subnets in {text.some(sorted(unlisted))}.")


def _volume(things: Inventory, spec: StorageSpec) -> None:
    things.security_groups()
    on_efs, on_fsx = things.efs(by_zone=True), things.fsx()
    if bool(on_efs) != (spec.backing == storage_descriptor.EFS):
        things.found.differences.append(
            f"aws.filesystem: it is {storage_descriptor.EFS if on_efs else storage_descriptor.OPENZFS}."
        )
    for volume in (volume for volume in on_fsx if volume["StorageCapacity"] != spec.size_gb):
        things.found.differences.append(f"size_gb: it has {volume['StorageCapacity']}.")


def _bucket(things: Inventory, spec: StorageSpec) -> None:
    assert spec.aws
    found, name = things.found, bucket_name(things.stack, things.found.uuid)
    found.site = {"account": things.site["account"], "bucket": name}
    if (region := aws_api.bucket_region(name, spec.aws.region)) != spec.aws.region:
        found.differences.append(f"aws.region: it is in {region}.")
        return
    things.roles()
    if unlisted := {*things.buckets(name)} - {region, *spec.aws.replicate_to}:
        found.differences.append(f"aws.replicate_to: it has replicas in {text.some(sorted(unlisted))}.")


def _cluster(things: Inventory, spec: ClusterSpec) -> None:
    assert spec.aws
    found, table, login = things.found, spec.aws, spec.node_names(things.stack)[0]
    things.roles()
    things.efs(by_zone=False)
    instances = things.machines(login)
    if unlisted := {*things.rules()} - {*table.ssh_from}:
        found.differences.append(f"aws.ssh_from: it admits {text.some(sorted(unlisted))}.")
    found.running = powered(list(instances.values()), found.uuid)
    found.may_lack_workers = any(aws_api.tag(each, RELEASED_TAG) for each in instances.values())
    if login not in instances:
        return

    volumes = Api(things.site).all("describe_volumes", "Volumes", Filters=aws_api.tagged(found.uuid))
    disks = {aws_api.tag(volume, "Name"): volume["Size"] for volume in volumes}
    images = {each["Architecture"]: each["ImageId"] for each in instances.values()}
    zone = instances[login]["Placement"]["AvailabilityZone"]
    # Only a jumphost's disk follows from the image's, so its own size stands for that.
    found.facts |= {"zone": zone, "pinned_images": {} if spec.image else images, "image_gb": disks.get(login, 0)}
    compared: list[tuple[str, object, object]] = [("aws.zone", zone, table.zone or zone)]
    workers = spec.worker_groups(things.stack)
    for name, each in instances.items():
        compared.append(("image", each["ImageId"], spec.image or images[each["Architecture"]]))
        if name in workers:
            compared += _as_bought(each, disks.get(name), spec.group(workers[name]))
    found.differences += sorted(
        {f"{key}: it has {real or 'none'}." for key, real, in_file in compared if real != in_file}
    )
    if not found.differences:
        _host_keys(things, instances, login)


def _as_bought(instance: Described, disk_gb: int | None, group: NodeGroup) -> list[tuple[str, object, object]]:
    """For each key that describes a worker: its place in the file, what the instance has, and what the file says."""
    table = bought(group)
    target = instance.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
    purchase = "spot" if instance.get("InstanceLifecycle") == "spot" else "no spot"
    return [
        (group.key("instance_type"), instance["InstanceType"], ec2.type_of(group.instance_type)),
        (group.key("aws.disk_gb"), disk_gb or table.disk_gb, table.disk_gb),
        (group.key("aws.purchase"), purchase, "spot" if table.is_spot else "no spot"),
        (group.key("aws.reservation"), target.get("CapacityReservationId"), table.reservation),
    ]


def _host_keys(things: Inventory, instances: dict[str, Described], login: str) -> None:
    """A stopped node shows its key again as it starts. A console keeps only its last 64 KB."""
    found, address = things.found, things.address
    for name, each in instances.items():
        if key := console_key(things.site, each["InstanceId"]):
            found.host_keys[name] = key
    if not found.running[login] or not address:
        return
    if not (key := found.host_keys.get(login) or next(iter(ssh_hosts.known_keys(address, 22)), None)):
        raise TpiError(
            f"The console of {login} no longer shows its host key. Put the key of {address} in your known_hosts, or "
            f"have it shown again: aws ec2 reboot-instances --instance-ids {instances[login]['InstanceId']}"
        )
    found.host_keys[login] = key
    try:
        way = ssh_hosts.route(things.stack, found.uuid, [Node(login, address, 22, key)], ADMIN_USER)
        content = ssh_hosts.run(way, f"[ ! -e {layout.DESCRIPTOR} ] || cat {layout.DESCRIPTOR}")
    except TpiError as error:  # It can still be adopted, and so be stopped.
        found.unread = str(error)
        return
    found.add_descriptor(content)
