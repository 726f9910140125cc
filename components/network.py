"""The Network component, and putting other components in one."""

import contextlib
from collections.abc import Mapping

import pulumi
from pulumi import Output

from tpi import __version__
from tpi.components.args import NetworkArgs
from tpi.components.base import AnySettings, Context, GivenNetwork, declarations_of
from tpi.components.placeholders import NotKnown
from tpi.components.plugin.properties import plain
from tpi.components.resource import Resource, protection, refusing
from tpi.components.settings import Settings
from tpi.errors import BadInput
from tpi.formats import network_descriptor
from tpi.formats.network_descriptor import NetworkDescriptor
from tpi.formats.providers import Site
from tpi.formats.resource_types import NETWORK_GUARD, NETWORK_IDENTITY
from tpi.spec import names
from tpi.spec.network import NetworkSpec
from tpi.spec.stack_file import Spec
from tpi.workspace import applied

PLAIN_KEYS = ("provider", "deletion_protection")


class Network(pulumi.ComponentResource):
    """A VPC that outlives the clusters and volumes in it. `spec` holds what `tpi:network` does in a stack file.

    The types and names of the resources in here are part of users' state, and cannot change.
    """

    descriptor: Output[NetworkDescriptor]
    uuid: Output[str]
    vpc_id: Output[str]

    @refusing()
    def __init__(self, name: str, spec: NetworkArgs | NetworkSpec, opts: pulumi.ResourceOptions | None = None) -> None:
        names.check_id(name)
        settings = Settings(NetworkSpec, spec, f"Network '{name}'")
        settings.require_plain(PLAIN_KEYS)
        declarations = declarations_of(settings.layout.provider)
        settings.require_plain(declarations.plain_keys.get(NetworkSpec, ()))
        super().__init__("tpi:index:Network", name, None, opts)
        self._layout = settings.layout

        inputs = {
            **declarations.network_inputs(name, settings),
            "provider_identifier": declarations.check_callers_provider(self, settings),
        }
        outputs = ["uuid", "site", "nat_zone"]
        identity = Resource(NETWORK_IDENTITY, name, inputs, parent=self, outputs=outputs, depends_on=settings.checked())
        declared = declarations.declare_network(Context(name, settings, self, identity))
        is_protected = settings.layout.deletion_protection
        state = {
            "descriptor": {
                "id": name,
                "uuid": identity["uuid"],
                "format": network_descriptor.FORMAT,
                **declared.values,
            },
            "deletion_protection": is_protected,
            "tpi_version": __version__,
            "applied": settings.get_secret(applied.to_input),
        }
        ready = [*declared.ready, protection(name, is_protected, self, [identity, *declared.ready])]
        self.descriptor = Resource(NETWORK_GUARD, name, state, parent=self, depends_on=ready)["descriptor"].apply(plain)
        self.uuid = self.descriptor.apply(lambda descriptor: descriptor["uuid"])
        self.vpc_id = self.descriptor.apply(lambda descriptor: descriptor["vpc"])
        self.register_outputs({"descriptor": self.descriptor})

    def _check_early(self, member: Spec) -> list[str] | None:
        """Refuse what does not fit in here, even in a first preview. Gives the zones' names, if they are plain."""
        table, zones = self._layout.table, None
        with contextlib.suppress(NotKnown):
            zones = table.zone_names
            member.table.require_within(self.pulumi_resource_name, table.regions[0], zones)
        return zones


NetworkInput = Network | pulumi.Input[NetworkDescriptor]


def given_network(network: NetworkInput | None, settings: AnySettings) -> GivenNetwork:
    """A component's `network` argument, checked against its spec."""
    if network is None:
        raise BadInput(
            f"On `{settings.layout.provider}`, pass a Network, or its descriptor, in the `network` argument."
        )
    if isinstance(network, Network):
        zones = network._check_early(settings.layout)
        return GivenNetwork(network.pulumi_resource_name, settings.get_with(network.descriptor, _fitting), zones)
    given: Output[NetworkDescriptor] = Output.unsecret(Output.from_input(network))  # The format holds no secret.
    descriptor = settings.get_with(given.apply(plain), _fitting)
    zones = list(network["zones"]) if isinstance(network, Mapping) and isinstance(network["zones"], Mapping) else None
    return GivenNetwork(descriptor.apply(lambda known: known["id"]), descriptor, zones)


def _fitting(spec: Spec, network: NetworkDescriptor) -> NetworkDescriptor:
    if network["format"] > network_descriptor.FORMAT:
        raise BadInput(f"Network '{network['id']}' was made by a later tpi than {__version__}. Install that.")
    spec.table.require_within(network["id"], network["region"], network["zones"])
    return network


def site_in(network: NetworkDescriptor) -> Site:
    """What stays fixed for anything in this network."""
    return {
        "network": network["id"],
        "network_uuid": network["uuid"],
        "region": network["region"],
        "account": network["account"],
        "vpc": network["vpc"],
        "nat": network["nat"],
    }
