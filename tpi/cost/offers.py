"""The instance types that each provider offers, for `tpi catalog`."""

from typing import TypedDict

from tpi import providers
from tpi.providers.base import Offer
from tpi.spec.catalog import InstanceType

# What a program can use.
_GPU_MEMORY_GB = {"B300": 268, "B200": 179, "H200": 141, "H100": 80, "L40S": 45, "MI300X": 192}


class OfferInfo(TypedDict):
    """An entry of `tpi catalog --json`."""

    id: str
    status: str
    provider: str
    gpus: int
    gpu_model: str | None
    gpu_memory_gb: int | None
    machine: str
    cpus: int
    memory_gib: int
    fabric: str | None
    price_per_hour: float
    priced: str | None


def _listed(provider: str, offer: Offer) -> OfferInfo:
    shape = InstanceType.parse(offer.instance_type)
    return {
        "id": offer.instance_type,
        "status": "LISTED",
        "provider": provider,
        "gpus": shape.gpus,
        "gpu_model": shape.gpu_model,
        "gpu_memory_gb": _GPU_MEMORY_GB.get(shape.model),
        "machine": offer.machine,
        "cpus": offer.cpus,
        "memory_gib": offer.memory_gib,
        "fabric": offer.fabric,
        "price_per_hour": offer.price_per_hour,
        "priced": offer.priced,
    }


def all_offers() -> list[OfferInfo]:
    by_name = sorted(providers.every(), key=lambda provider: provider.name)
    return [_listed(provider.name, offer) for provider in by_name for offer in provider.offers()]
