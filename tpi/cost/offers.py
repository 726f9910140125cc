"""The catalog as each provider has it."""

from typing import Any

from tpi.spec import catalog
from tpi.spec.catalog import InstanceType
from tpi.spec.providers import ec2

_GPU_MEMORY_GB = {
    "B300": 268,
    "B200": 179,
    "H200": 141,
    "H100": 80,
    "L40S": 45,
    "MI300X": 192,
}  # What a program can use.


def _offer(provider: str, name: str, **details: Any) -> dict[str, Any]:
    shape = InstanceType.parse(name)
    gpus = {"gpus": shape.gpus, "gpu_model": shape.gpu_model, "gpu_memory_gb": _GPU_MEMORY_GB.get(shape.model)}
    return {"id": name, "status": "LISTED", "provider": provider, **gpus, **details}


def all_offers() -> list[dict[str, Any]]:
    offers = []
    for name, it in ec2.CATALOG.items():
        sizes = {"cpus": it.cpus, "memory_gib": it.memory_gib, "fabric": f"{it.efa} x EFA" if it.efa else None}
        offers.append(_offer("aws", name, machine=it.ec2_type, **sizes, price_per_hour=it.price, priced=ec2.PRICED))
    for name in catalog.NAMES:
        cpus, memory_mb = InstanceType.parse(name).usual_size()
        sizes = {"cpus": cpus, "memory_gib": memory_mb >> 10, "fabric": None}
        offers.append(_offer("local", name, machine="container", **sizes, price_per_hour=0, priced=None))
    return offers
