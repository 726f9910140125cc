"""What EC2 says of an instance type's hardware."""

import re
from typing import NotRequired, TypedDict

from tpi.providers.aws.described import Described
from tpi.spec.providers.ec2 import MEMORY_FOR_JOBS


class Interface(TypedDict):
    card: int
    device: int
    type: str  # `interface`, `efa` or `efa-only`.


class InstanceHardware(TypedDict):
    """The output `machine` of `tpi:aws:Placement`."""

    architecture: str
    cpus: int
    memory_mb: int
    gpus: int
    gpu_model: NotRequired[str | None]
    nvswitch: bool
    clusters: bool  # Whether it can be in a cluster placement group.
    nvme: bool
    interfaces: list[Interface]


def from_description(described: Described) -> InstanceHardware:
    """What tpi needs of an entry of DescribeInstanceTypes."""
    gpus = [gpu for gpu in described.get("GpuInfo", {}).get("Gpus", []) if gpu["Manufacturer"] == "NVIDIA"]
    count, family = sum(gpu["Count"] or 1 for gpu in gpus), described["InstanceType"]  # Part of a GPU counts as 0.
    return {
        "architecture": "arm64" if "arm64" in described["ProcessorInfo"]["SupportedArchitectures"] else "x86_64",
        "cpus": described["VCpuInfo"]["DefaultVCpus"],
        "memory_mb": int(described["MemoryInfo"]["SizeInMiB"] * MEMORY_FOR_JOBS),
        "gpus": count,
        "gpu_model": re.sub(r"\W", "", gpus[0]["Name"]).upper() if gpus else None,
        "nvswitch": count == 8 and family.startswith("p") and not family.startswith("p3"),
        "clusters": "cluster" in described.get("PlacementGroupInfo", {}).get("SupportedStrategies", ()),
        "nvme": bool(described.get("InstanceStorageInfo")),
        "interfaces": _interfaces(described["NetworkInfo"]),
    }


def _interfaces(network: Described) -> list[Interface]:
    """The primary, and then every EFA that the type takes. Those take no address, so Linux sees one interface."""
    primary = Interface(card=0, device=0, type="interface")
    if not network.get("EfaSupported"):
        return [primary]
    cards = [
        c["NetworkCardIndex"] for c in network["NetworkCards"] if "efa-only" in c.get("InterfaceTypes", ["efa-only"])
    ]
    if not cards:
        return [primary | {"type": "efa"}]
    most = network["EfaInfo"]["MaximumEfaInterfaces"]
    efas = [Interface(card=card, device=int(card == 0), type="efa-only") for card in cards[:most]]
    if cards[0] == 0 and network["NetworkCards"][0]["MaximumNetworkInterfaces"] == 1:  # No room beside the primary.
        return [primary | {"type": "efa"}, *efas[1:]]
    return [primary, *efas]
