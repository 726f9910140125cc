"""What a network's identity holds, and which edits of it are refused."""

from tpi import __version__
from tpi.errors import TpiError
from tpi.formats.resource_types import NetworkInputs
from tpi.spec.network import NetworkSpec


def inputs(network: str, spec: NetworkSpec) -> NetworkInputs:
    table = spec.aws
    return {
        "network": network,
        "provider": spec.provider,
        "region": table.region,
        "zones": table.zones,
        "cidr": table.cidr,
        "vpc": table.vpc,
        "subnets": {zone: {"public": ids.public, "private": ids.private} for zone, ids in table.subnets.items()},
        "tpi_version": __version__,
    }


def check_edit(old: NetworkInputs, new: NetworkInputs) -> None:
    instead = f"would cut off all that is in '{old['network']}'. Make another network."
    for key in ("region", "cidr", "vpc"):
        if old.get(key) != new.get(key):
            raise TpiError(f"aws.{key}: changing it {instead}")
    if set(old["zones"]) - set(new["zones"]) or any(new["subnets"].get(z) != ids for z, ids in old["subnets"].items()):
        raise TpiError(f"Zones and subnets can be added. Removing or changing one {instead}")
