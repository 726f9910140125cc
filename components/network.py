"""The Network component."""

from collections.abc import Mapping
from typing import Any

import pulumi

from tpi import __version__
from tpi.components.plugin.kind import plain
from tpi.components.resource import Resource, protection, refusing
from tpi.errors import BadInput
from tpi.formats.resource_types import NETWORK_GUARD, NETWORK_IDENTITY
from tpi.providers.aws import network as aws_network
from tpi.spec import names
from tpi.spec.network import DESCRIPTOR_FORMAT, NetworkSpec
from tpi.spec.providers.aws import AwsCluster, AwsStorage
from tpi.spec.reading import validate
from tpi.tools import extras
from tpi.workspace import applied


class Network(pulumi.ComponentResource):
    """A VPC that outlives the clusters and volumes in it. `spec` holds what `tpi:network` does in a stack file.

    The types and names of the resources in here are part of users' state, and cannot change.
    """

    descriptor: pulumi.Output[dict[str, Any]]

    def __init__(
        self, name: str, spec: NetworkSpec | Mapping[str, Any], opts: pulumi.ResourceOptions | None = None
    ) -> None:
        with refusing():
            names.check_id(name)
            if not isinstance(spec, NetworkSpec):
                spec = validate(NetworkSpec, dict(spec), f"Network '{name}'")
            extras.require("aws")
        super().__init__("tpi:index:Network", name, None, opts)

        table = spec.aws
        inputs = aws_network.inputs(name, spec)
        identity = Resource(NETWORK_IDENTITY, name, inputs, parent=self, outputs=["uuid", "site", "nat_zone"])
        places: dict[str, Any] = {"vpc": table.vpc, "zones": table.model_dump()["subnets"]}
        ready: list[pulumi.Resource] = []
        if not table.vpc:
            from tpi.components.aws import scope, vpc

            places, ready = vpc.declare(
                scope.Scope(name, identity, table.region, table.tags, self), table, identity["nat_zone"]
            )
        fixed = {"id": name, "region": table.region, "nat": not table.vpc, "format": DESCRIPTOR_FORMAT}
        account = identity["site"].apply(lambda site: site["account"])
        state = {
            "descriptor": {**fixed, **places, "uuid": identity["uuid"], "account": account},
            "deletion_protection": spec.deletion_protection,
            "tpi_version": __version__,
            "applied": applied.to_input(spec),
        }
        ready = [*ready, protection(name, spec.deletion_protection, self, [identity, *ready])]
        self.descriptor = Resource(NETWORK_GUARD, name, state, parent=self, depends_on=ready)["descriptor"].apply(plain)
        # The same, but with its zones' names known even in a first preview.
        self.fields: dict[str, Any] = fixed | {key: self.descriptor[key] for key in ("uuid", "account", "vpc")}
        self.fields["zones"] = {zone: self.descriptor["zones"][zone] for zone in places["zones"]}
        self.register_outputs({"descriptor": self.descriptor})


def resolve(network: Network | Mapping[str, Any] | None, table: AwsCluster | AwsStorage) -> Mapping[str, Any]:
    """The fields of the network that something is to be in."""
    if network is None:
        raise BadInput("On `aws`, pass a Network, or its descriptor, in the `network` argument.")
    fields = network.fields if isinstance(network, Network) else network
    if fields["format"] > DESCRIPTOR_FORMAT:
        raise BadInput(f"Network '{fields['id']}' was made by a later tpi than {__version__}. Install that.")
    table.require_within(fields["id"], fields["region"], fields["zones"])
    return fields


def site_in(network: Mapping[str, Any]) -> dict[str, Any]:
    """What stays fixed for anything in this network."""
    same = {key: network[key] for key in ("region", "account", "vpc", "nat")}
    return {"network": network["id"], "network_uuid": network["uuid"], **same}
