"""Choosing a cluster's zone and image, and checking that its machines can be had. This only reads."""

from collections.abc import Iterable, Mapping
from typing import NotRequired, TypedDict

from tpi import text
from tpi.errors import InstanceTypeUnavailable, TpiError
from tpi.formats.descriptor import FIRST_GROUP
from tpi.formats.providers import Site
from tpi.providers.aws import preflight
from tpi.providers.aws.hardware import InstanceHardware
from tpi.providers.aws.quote import bought
from tpi.spec.cluster import ClusterSpec, NodeGroup
from tpi.spec.groups import key_of
from tpi.spec.providers import ec2

_LAUNCHED_WITH = ("ec2_type", "purchase", "reservation", "disk_gb")


class Workers(TypedDict):
    """The machines of one group."""

    ec2_type: str
    workers: int
    purchase: str
    reservation: NotRequired[str | None]
    disk_gb: int


class Request(Workers):
    """The inputs of `tpi:aws:Placement`. The keys of `Workers` are the first group's."""

    site: Site
    zones: list[str]
    wanted_zone: NotRequired[str | None]
    jumphost: bool
    image: NotRequired[str | None]
    groups: NotRequired[dict[str, Workers] | None]  # The others that have nodes.


class Placed(TypedDict, total=False):
    machine: InstanceHardware  # Of the first group.
    machines: dict[str, InstanceHardware]  # Of the others.
    zone: str
    pinned_images: dict[str, str]  # By architecture.
    image_gb: int


class Earlier(Request, Placed):
    """What the last update asked for, and chose."""


def _workers(group: NodeGroup) -> Workers:
    table = bought(group)
    return {
        "ec2_type": ec2.type_of(group.instance_type),
        "workers": group.nodes,
        "purchase": table.purchase,
        "reservation": table.reservation,
        "disk_gb": table.disk_gb,
    }


def request(spec: ClusterSpec, site: Site, zones: Iterable[str]) -> Request:
    assert spec.aws
    first, *others = spec.groups_with_nodes()
    return {
        **_workers(first),
        "site": site,
        "zones": sorted(zones),
        "wanted_zone": spec.aws.zone,
        "jumphost": spec.has_jumphost,
        "image": spec.image,
        "groups": {group.name: _workers(group) for group in others} or None,
    }


def _groups(inputs: Request | None) -> dict[str, Workers]:
    return {FIRST_GROUP: inputs, **(inputs.get("groups") or {})} if inputs else {}


def _kept(inputs: Request, earlier: Earlier | None) -> list[str]:
    """The groups whose machines stay as they are, though there may be more or fewer of them."""
    if not earlier or inputs.get("wanted_zone") not in (None, earlier["zone"]):
        return []
    before = _groups(earlier)
    return [
        name
        for name, group in _groups(inputs).items()
        if name in before and all(group.get(key) == before[name].get(key) for key in _LAUNCHED_WITH)
    ]


def launching(inputs: Request, earlier: Earlier | None) -> list[str]:
    """The groups that get new machines. For the rest it does not matter that a quota or a reservation has gone."""
    before = _groups(earlier)
    kept = _kept(inputs, earlier) if earlier and earlier.get("image") == inputs.get("image") else []
    return [
        name
        for name, group in _groups(inputs).items()
        if name not in kept or group["workers"] > before[name]["workers"]
    ]


def hardware(inputs: Request, earlier: Earlier | None) -> Placed:
    """What each group's machines are."""
    known = {FIRST_GROUP: earlier["machine"], **earlier.get("machines", {})} if earlier else {}
    by_type = {group["ec2_type"]: known[name] for name, group in _groups(earlier).items()}
    machines = {
        name: by_type.get(group["ec2_type"]) or preflight.machine(inputs["site"], group["ec2_type"], name)
        for name, group in _groups(inputs).items()
    }
    return {"machine": machines.pop(FIRST_GROUP), "machines": machines}


def choose(inputs: Request, earlier: Earlier | None = None) -> Placed:
    site, groups, placed = inputs["site"], _groups(inputs), hardware(inputs, earlier)
    machines = {FIRST_GROUP: placed["machine"], **placed["machines"]}
    architecture = _common_architecture(groups, machines)
    jumphosts = [ec2.JUMPHOSTS[architecture]] if inputs["jumphost"] else []
    zone = _zone(inputs, earlier, jumphosts)

    counted = [(name, preflight.JUMPHOST_CPUS, False) for name in jumphosts]
    for name, group in groups.items():
        if not group.get("reservation"):
            is_spot = group["purchase"].startswith("spot")
            counted += [(group["ec2_type"], machines[name]["cpus"], is_spot)] * group["workers"]
    preflight.require_quota(site, counted)

    pinned = dict(earlier.get("pinned_images", {})) if earlier else {}
    if not inputs.get("image") and architecture not in pinned:
        pinned[architecture] = preflight.latest_image(site, architecture)
    image = preflight.image(site, ami := inputs.get("image") or pinned[architecture])
    if image["architecture"] != architecture:
        raise TpiError(f"image: {ami} is for {image['architecture']}, and {inputs['ec2_type']} is {architecture}.")
    for name, group in groups.items():
        if image["disk_gb"] > group["disk_gb"]:
            raise TpiError(f"{key_of(name, 'aws.disk_gb')}: {ami} needs at least {image['disk_gb']}.")
    return {**placed, "zone": zone, "pinned_images": pinned, "image_gb": image["disk_gb"]}


def _common_architecture(groups: Mapping[str, Workers], machines: Mapping[str, InstanceHardware]) -> str:
    architecture = machines[FIRST_GROUP]["architecture"]
    for name, machine in machines.items():
        if machine["architecture"] != architecture:
            raise TpiError(
                f"{key_of(name, 'instance_type')}: {groups[name]['ec2_type']} is {machine['architecture']}, and "
                f"{groups[FIRST_GROUP]['ec2_type']} is {architecture}. A cluster's nodes share the programs in "
                "their homes, so put it in another cluster."
            )
    return architecture


def _zone(inputs: Request, earlier: Earlier | None, jumphosts: list[str]) -> str:
    """Another zone replaces every node, so while any group keeps its machines, only `aws.zone` moves the cluster."""
    site, groups, current = inputs["site"], _groups(inputs), earlier["zone"] if earlier else None
    wanted, fixed_by = inputs.get("wanted_zone"), "`aws.zone` is"
    is_staying = bool(_kept(inputs, earlier))
    if is_staying and not wanted:
        wanted, fixed_by = current, "the cluster's other nodes are in"
    for name in launching(inputs, earlier):
        group = groups[name]
        if reservation := group.get("reservation"):
            zone = preflight.reserved_zone(
                site, reservation, group["purchase"], group["ec2_type"], group["workers"], name
            )
            if wanted not in (None, zone):
                raise TpiError(
                    f"{key_of(name, 'aws.reservation')}: {reservation} is in {zone}, and {fixed_by} {wanted}. "
                    f"A cluster is in one zone: set `aws.zone: {zone}` to have all its nodes there."
                )
            if not wanted:
                wanted, fixed_by = zone, f"{reservation} is in"

    types = list(dict.fromkeys([*(group["ec2_type"] for group in groups.values()), *jumphosts]))
    try:
        return preflight.zone(site, types, inputs["zones"], wanted, current)
    except InstanceTypeUnavailable as error:
        if not is_staying:
            raise
        staying = text.some(_kept(inputs, earlier))
        raise InstanceTypeUnavailable(f"{error} Another zone would also replace the nodes of {staying}.") from None
