"""EC2's instance types: which of the catalog's it has, and what they cost."""

import re
from typing import NamedTuple

from tpi.spec.catalog import InstanceType

PRICED_REGION = "us-east-1"
PRICED = f"on demand in {PRICED_REGION}, as published between late 2025 and November 2026"
MEMORY_FOR_JOBS = 0.92  # The hypervisor and the kernel keep some of the nominal size.

JUMPHOSTS = {"x86_64": "m7i.large", "arm64": "m7g.large"}
JUMPHOST_DISK_GB = 100


class Offer(NamedTuple):
    ec2_type: str
    cpus: int
    memory_gib: int
    efa: int  # The number of interfaces.
    price: float  # Dollars an hour.


# Where several types have a shape's GPUs, this is the smallest.
CATALOG = {
    "8xB300": Offer("p6-b300.48xlarge", 192, 4096, 16, 142.416),
    "8xB200": Offer("p6-b200.48xlarge", 192, 2048, 8, 113.9328),
    "8xH200": Offer("p5en.48xlarge", 192, 2048, 16, 63.296),
    "8xH100": Offer("p5.48xlarge", 192, 2048, 32, 55.04),
    "1xH100": Offer("p5.4xlarge", 16, 256, 1, 6.88),
    "1xL40S": Offer("g6e.xlarge", 4, 32, 0, 1.861),
    "32xCPU": Offer("c7i.8xlarge", 32, 64, 0, 1.428),
    "64xCPU": Offer("c7i.16xlarge", 64, 128, 0, 2.856),
}
_PRICES = {offer.ec2_type: offer.price for offer in CATALOG.values()} | {
    "g6e.2xlarge": 2.24208,
    "g6e.4xlarge": 3.00424,
    "g6e.8xlarge": 4.52856,
    "g6e.16xlarge": 7.57719,
    "m7i.large": 0.1008,
    "m7i.8xlarge": 1.6128,
    "m7i.16xlarge": 3.2256,
}


def check_name(text: str) -> str:
    """A shape that EC2 has, or the name of an EC2 type. Raises ValueError with the nearest shapes."""
    if re.fullmatch(r"[a-z][a-z0-9-]*\.[a-z0-9-]+", name := text.strip().lower()):
        return name
    wanted = InstanceType.parse(text)
    if str(wanted) in CATALOG:
        return str(wanted)

    def distance(shape: str) -> tuple[bool, bool, int]:
        other = InstanceType.parse(shape)
        return bool(other.gpus) != bool(wanted.gpus), other.model != wanted.model, abs(other.count - wanted.count)

    nearest = sorted(CATALOG, key=lambda shape: (distance(shape), CATALOG[shape].price))[: 3 if wanted.gpus else 2]
    offers = ", ".join(f"{shape} ({CATALOG[shape].ec2_type}, ${CATALOG[shape].price:,.2f}/h)" for shape in nearest)
    raise ValueError(f"tpi knows no EC2 type of this shape. The nearest: {offers}. EC2's own names work too.")


def type_of(instance_type: str) -> str:
    return CATALOG[instance_type].ec2_type if instance_type in CATALOG else instance_type


def price(*ec2_types: str) -> float | None:
    """Of these machines together, unless one's is unknown."""
    return round(sum(_PRICES[name] for name in ec2_types), 4) if _PRICES.keys() >= set(ec2_types) else None
