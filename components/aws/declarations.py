"""The `aws` provider's part of the components."""

import pulumi
import pulumi_aws as aws
from pulumi import Output

from tpi.components.aws import buckets, importing, volumes, vpc
from tpi.components.aws.nodes import Nodes
from tpi.components.aws.scope import Scope, region_of
from tpi.components.base import (
    AnySettings,
    ClusterContext,
    Context,
    Declarations,
    Declared,
    GivenNetwork,
    Machines,
    StorageContext,
)
from tpi.components.resource import callers_provider, known, provider_settings, refusing
from tpi.components.settings import Settings
from tpi.errors import BadInput
from tpi.providers.aws import network
from tpi.remote import aws_api
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.storage import StorageSpec
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

_NETWORK_INPUTS = ("network", "provider", "region", "zones", "cidr", "vpc", "subnets", "tpi_version")


class AwsDeclarations(Declarations):
    plain_keys = {
        ClusterSpec: ("aws.purchase", "aws.ssh_from", "groups.*.aws.purchase"),
        StorageSpec: ("aws.filesystem", "aws.backups", "aws.replicate_to.*"),
        NetworkSpec: ("aws.zones.*",),
    }

    def declare_machines(self, context: ClusterContext) -> Machines:
        return Nodes(context).declare()

    def declare_storage(self, context: StorageContext) -> Declared:
        layout = context.settings.layout
        if layout.s3:  # It exists already.
            return Declared()
        return volumes.declare(context) if layout.type == "shared" else buckets.declare(context)

    def is_in_network(self, layout: ClusterSpec | StorageSpec) -> bool:
        return isinstance(layout, ClusterSpec) or layout.type == "shared"

    def check_network(self, layout: StorageSpec, network: GivenNetwork) -> None:
        volumes.check_network(layout, network)

    def network_inputs(self, name: str, settings: Settings[NetworkSpec]) -> pulumi.Inputs:
        def one(key: str) -> Output[object]:
            return settings.get(lambda spec: network.inputs(name, spec).get(key))

        return {key: one(key) for key in _NETWORK_INPUTS}

    def declare_network(self, context: Context[NetworkSpec]) -> Declared:
        settings, is_new = context.settings, bool(context.settings.layout.aws.zones)
        if is_new:
            declared = vpc.declare(Scope(context), settings)
        else:
            subnets = settings.get(lambda spec: network.inputs(context.name, spec)["subnets"])
            declared = Declared([], {"vpc": settings.get(lambda spec: spec.aws.vpc), "zones": subnets})
        account = context.identity["site"].apply(lambda site: site["account"])
        values = {**declared.values, "region": settings.get(region_of), "account": account, "nat": is_new}
        return Declared(declared.ready, values)

    def check_callers_provider(self, component: pulumi.ComponentResource, settings: AnySettings) -> Output[str | None]:
        provider = callers_provider(component, "aws")
        if not provider:
            return known(None)
        region = Output.all(settings.get(region_of), provider_settings(provider)).apply(
            lambda both: _require_same_region(both[0], both[1].get("region"))
        )
        caller = aws.get_caller_identity_output(opts=pulumi.InvokeOptions(provider=provider))
        return Output.unsecret(Output.all(region, caller.account_id).apply(lambda both: _require_same_account(*both)))

    def prepare_program(self, workspace: Workspace, stack: str) -> None:
        importing.prepare(stacks.backend_of(workspace, stack))


@refusing()
def _require_same_region(region: str, providers_region: str | None) -> str:
    """Besides, a provider with any other `region` would make Pulumi replace what tpi's own provider has made."""
    if providers_region != region:
        its = f"is for {providers_region}" if providers_region else "names no region"
        raise BadInput(
            f"providers: the AWS provider {its}, and `aws.region` is {region}. Pass one with region='{region}'."
        )
    return region


@refusing()
def _require_same_account(region: str, providers_account: str) -> None:
    if (account := aws_api.account(region)) != providers_account:
        raise BadInput(
            f"providers: the AWS provider is for account {providers_account}, and your own credentials, with which "
            f"tpi starts, stops and finds machines, are for {account}. Set AWS_PROFILE to a profile of "
            f"{providers_account}, or pass a provider for {account}."
        )


DECLARATIONS = AwsDeclarations()
