"""What a network's identity holds, and which edits of it are refused."""

from typing import Any

from tpi import __version__
from tpi.errors import TpiError
from tpi.spec.network import NetworkSpec


def inputs(network: str, spec: NetworkSpec) -> dict[str, Any]:
    table = spec.aws.model_dump(exclude={"tags"})
    return {"network": network, "provider": spec.provider, **table, "tpi_version": __version__}


def check_edit(old: dict[str, Any], new: dict[str, Any]) -> None:
    instead = f"would cut off all that is in '{old['network']}'. Make another network."
    for key in ("region", "cidr", "vpc"):
        if old.get(key) != new.get(key):
            raise TpiError(f"aws.{key}: changing it {instead}")
    if set(old["zones"]) - set(new["zones"]) or any(new["subnets"].get(z) != ids for z, ids in old["subnets"].items()):
        raise TpiError(f"Zones and subnets can be added. Removing or changing one {instead}")
