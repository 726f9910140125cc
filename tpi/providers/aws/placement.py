"""Choosing a cluster's zone and image, and checking that its machines can be had. This only reads."""

from collections.abc import Iterable
from typing import NotRequired, TypedDict

from tpi.errors import TpiError
from tpi.formats.providers import Site
from tpi.providers.aws import preflight
from tpi.providers.aws.hardware import InstanceHardware
from tpi.spec.cluster import ClusterSpec
from tpi.spec.providers import ec2


class Request(TypedDict):
    """The inputs of `tpi:aws:Placement`."""

    site: Site
    zones: list[str]
    wanted_zone: NotRequired[str | None]
    ec2_type: str
    workers: int
    jumphost: bool
    image: NotRequired[str | None]
    purchase: str
    reservation: NotRequired[str | None]
    disk_gb: int


class Placed(TypedDict, total=False):
    machine: InstanceHardware
    zone: str
    pinned_images: dict[str, str]  # By architecture.
    image_gb: int


class Earlier(Placed, total=False):
    """What the last update chose, if there was one."""

    ec2_type: str


def request(spec: ClusterSpec, site: Site, zones: Iterable[str]) -> Request:
    assert spec.aws
    return {
        "site": site,
        "zones": sorted(zones),
        "wanted_zone": spec.aws.zone,
        "ec2_type": ec2.type_of(spec.instance_type),
        "workers": spec.nodes,
        "jumphost": spec.has_jumphost,
        "image": spec.image,
        "purchase": spec.aws.purchase,
        "reservation": spec.aws.reservation,
        "disk_gb": spec.aws.disk_gb,
    }


def choose(inputs: Request, state: Earlier) -> Placed:
    site, ec2_type, wanted = inputs["site"], inputs["ec2_type"], inputs.get("wanted_zone")
    machine = state["machine"] if state.get("ec2_type") == ec2_type else preflight.machine(site, ec2_type)
    architecture = machine["architecture"]
    jumphosts = [ec2.JUMPHOSTS[architecture]] if inputs["jumphost"] else []

    counted = [(name, preflight.JUMPHOST_CPUS, False) for name in jumphosts]
    if reservation := inputs.get("reservation"):
        reserved = preflight.reserved_zone(site, reservation, inputs["purchase"], ec2_type, inputs["workers"])
        if wanted not in (None, reserved):
            raise TpiError(f"aws.zone: {reservation} is in {reserved}. Remove this key.")
        wanted = reserved
    else:
        counted += [(ec2_type, machine["cpus"], inputs["purchase"].startswith("spot"))] * inputs["workers"]
    zone = preflight.zone(site, [ec2_type, *jumphosts], inputs["zones"], wanted, state.get("zone"))
    preflight.require_quota(site, counted)

    pinned = dict(state.get("pinned_images", {}))
    if not inputs.get("image") and architecture not in pinned:
        pinned[architecture] = preflight.latest_image(site, architecture)
    image = preflight.image(site, name := inputs.get("image") or pinned[architecture])
    if image["architecture"] != architecture:
        raise TpiError(f"image: {name} is for {image['architecture']}, and {ec2_type} is {architecture}.")
    if image["disk_gb"] > inputs["disk_gb"]:
        raise TpiError(f"aws.disk_gb: {name} needs at least {image['disk_gb']}.")
    return {"machine": machine, "zone": zone, "pinned_images": pinned, "image_gb": image["disk_gb"]}
