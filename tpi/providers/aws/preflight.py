"""What can be known before a machine is rented: its hardware, its zone, the quota, the reservation and the image."""

import re
from typing import TypedDict

from tpi import text
from tpi.errors import TRY_ANOTHER_TYPE, InstanceTypeUnavailable, TpiError
from tpi.formats.providers import Site
from tpi.providers.aws import amis, hardware
from tpi.providers.aws.hardware import InstanceHardware
from tpi.remote.aws_api import Api, filters, ignoring_codes
from tpi.spec import systems
from tpi.spec.groups import key_of

IMAGE = "/aws/service/deeplearning/ami/{}/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id"
JUMPHOST_CPUS = 2

# By the letters that a type's name starts with: its name, and the vCPU quotas on demand and for spot.
_QUOTAS = {
    "p": ("P", "L-417A185B", "L-7212CCBC"),
    **dict.fromkeys(("g", "gr", "vt"), ("G and VT", "L-DB2E81BA", "L-3819A6DF")),
    **dict.fromkeys("acdhimrtz", ("Standard", "L-1216C47A", "L-34B43A08")),
}


class Image(TypedDict):
    architecture: str
    disk_gb: int  # The least that a disk with it can have.
    system: str | None


def machine(site: Site, ec2_type: str, group: str) -> InstanceHardware:
    found = []
    with ignoring_codes("InvalidInstanceType"):
        found = Api(site).all("describe_instance_types", "InstanceTypes", InstanceTypes=[ec2_type])
    if not found:
        offered = Api(site).all("describe_instance_type_offerings", "InstanceTypeOfferings[].InstanceType")
        hint = text.suggest(ec2_type, offered)
        raise InstanceTypeUnavailable(
            f"{key_of(group, 'instance_type')}: {site['region']} has no {ec2_type}.{hint} "
            f"Try another region. {TRY_ANOTHER_TYPE}"
        )
    return hardware.from_description(found[0])


def zone(site: Site, ec2_types: list[str], ours: list[str], wanted: str | None, current: str | None) -> str:
    """One of the network's zones that offers all these types."""
    request = {"LocationType": "availability-zone", "Filters": filters({"instance-type": ec2_types})}
    offers = Api(site).all("describe_instance_type_offerings", "InstanceTypeOfferings", **request)
    pairs = {(offer["Location"], offer["InstanceType"]) for offer in offers}
    offering = sorted({place for place, _ in pairs if all((place, name) in pairs for name in ec2_types)})
    if wanted and wanted not in ours:
        raise TpiError(f"aws.zone: network '{site['network']}' has no subnets in {wanted}. Add it to its stack file.")
    if usable := [place for place in offering if place in ([wanted] if wanted else ours)]:
        return current if current and current in usable else usable[0]
    place = wanted or f"the zones of network '{site['network']}'"
    remedy = f"It is in {', '.join(offering)}: set `aws.zone`." if offering else "Try another region."
    raise InstanceTypeUnavailable(f"{' with '.join(ec2_types)} is not offered in {place}. {remedy} {TRY_ANOTHER_TYPE}")


def require_quota(site: Site, machines: list[tuple[str, int, bool]]) -> None:
    """Each is a type, its vCPUs, and whether it is spot. What else the account runs shows only at launch."""
    needed: dict[tuple[str, str], int] = {}
    for ec2_type, cpus, spot in machines:
        if quota := _QUOTAS.get(re.split(r"\d", ec2_type)[0]):
            key = f"{'spot' if spot else 'on-demand'} {quota[0]}", quota[2 if spot else 1]
            needed[key] = needed.get(key, 0) + cpus
    for (name, code), cpus in needed.items():
        with ignoring_codes("AccessDenied", "NoSuchResource"):  # Not being allowed to look is no reason to refuse.
            allowed = Api(site, "service-quotas")("get_service_quota", ServiceCode="ec2", QuotaCode=code)
            if cpus > allowed["Quota"]["Value"]:
                raise InstanceTypeUnavailable(
                    f"This needs {cpus} vCPUs of {name} instances, and the account's quota in {site['region']} is "
                    f"{allowed['Quota']['Value']:.0f}. Ask for more, which can take days:\n  aws service-quotas "
                    f"request-service-quota-increase --region {site['region']} --service-code ec2 --quota-code {code} "
                    f"--desired-value {cpus}\n{TRY_ANOTHER_TYPE}"
                )


def reserved_zone(site: Site, reservation: str, purchase: str, ec2_type: str, workers: int, group: str) -> str:
    found, key = [], key_of(group, "aws.reservation")
    with ignoring_codes("NotFound"):
        request = {"CapacityReservationIds": [reservation]}
        found = Api(site).all("describe_capacity_reservations", "CapacityReservations", **request)
    if not found:
        raise TpiError(f"{key}: this account has no {reservation} in {site['region']}.")
    (it,), place = found, f"{key}: {reservation}"
    if (kind := "capacity-block" if it.get("ReservationType") == "capacity-block" else "reservation") != purchase:
        raise TpiError(f"{place} needs `purchase: {kind}`.")
    if it["InstanceType"] != ec2_type:
        raise TpiError(f"{place} is for {it['InstanceType']}, not {ec2_type}. Make that the `instance_type`.")
    if it["State"] != "active":
        when = f", and starts at {it['StartDate']:%Y-%m-%d %H:%M %Z}" if it["State"] == "scheduled" else ""
        raise TpiError(f"{place} is {it['State']}{when}. Nodes can be launched only while it is active.")
    if it["TotalInstanceCount"] < workers:
        raise TpiError(f"{place} has {text.count(it['TotalInstanceCount'], 'instance')}, and `nodes` is {workers}.")
    return str(it["AvailabilityZone"])


def latest_image(site: Site, architecture: str) -> str:
    with ignoring_codes("ParameterNotFound"):
        return str(Api(site, "ssm")("get_parameter", Name=IMAGE.format(architecture))["Parameter"]["Value"])
    raise TpiError(f"{site['region']} has no Deep Learning base image for {architecture}. Name an AMI in `image`.")


def image(site: Site, ami: str) -> Image:
    found = []
    with ignoring_codes("InvalidAMIID"):
        found = Api(site).all("describe_images", "Images", ImageIds=[ami], IncludeDeprecated=True)
    if not found:
        raise TpiError(f"image: {ami} is not in {site['region']}, or no longer. Name another in `image`.")
    (it,) = found
    roots = [disk for disk in it["BlockDeviceMappings"] if disk["DeviceName"] == it["RootDeviceName"]]
    if system := amis.system_of(it.get("Name", ""), it.get("Description", "")):
        systems.require_tested(system, f"image: by its name, {ami}")
    disk_gb = roots[0]["Ebs"]["VolumeSize"] if roots else 0
    return {"architecture": it["Architecture"], "disk_gb": disk_gb, "system": system}
