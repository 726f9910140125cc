"""What people are told before they rent anything, and of what still bills afterwards."""

from collections.abc import Sequence

from tpi import providers
from tpi.formats import storage_descriptor
from tpi.formats.descriptor import Descriptor
from tpi.formats.prices import StoredQuote
from tpi.lifecycle import networks
from tpi.providers.pricing import Price
from tpi.spec.cluster import ClusterSpec
from tpi.spec.stack_file import Spec, StackFile
from tpi.spec.storage import StorageSpec
from tpi.text import Confirm
from tpi.workspace import shared_state, stacks
from tpi.workspace.folder import Workspace


def quote(spec: Spec | None, cluster: Descriptor | None = None) -> StoredQuote | None:
    """The price of a cluster's machines: what `cluster` was quoted if it has the same ones, or else today's."""
    if not isinstance(spec, ClusterSpec):
        return None
    return providers.get(spec.provider).pricing.quote(spec, cluster.quote if cluster else None)


def as_found(spec: Spec, cluster: Descriptor | None) -> Spec:
    """The spec to go by for a price. `cluster` is what it is an edit of."""
    if cluster and isinstance(spec, ClusterSpec):
        return providers.get(spec.provider).pricing.as_found(spec, cluster)
    return spec


def price(spec: Spec, cluster: Descriptor | None) -> Price:
    return providers.price(as_found(spec, cluster), quote(spec, cluster))


def cost(spec: Spec, count: int = 1, cluster: Descriptor | None = None) -> str:
    """The cost of `count` such stacks, in sentences. `cluster` is what the spec is an edit of."""
    spec = as_found(spec, cluster)
    pricing, quoted = providers.get(spec.provider).pricing, quote(spec, cluster)
    total, caveats, subject = pricing.price(spec, quoted), pricing.caveats(spec, quoted), "Cost"
    if isinstance(spec, ClusterSpec):
        machines = (f"{g.nodes} x {spec.table.machine_type(g.instance_type)}" for g in spec.groups_with_nodes())
        subject += f" for {', '.join(machines)}"
        if spec.has_jumphost:
            subject += " and a jumphost"
        if count > 1:
            subject += f", {count} times"
        total = total._replace(per_hour=total.per_hour and total.per_hour * count)
        caveats += spec.saves_nothing(when_idle=True)
    if quoted:
        caveats += pricing.quote_failures(quoted)
    if groups := pricing.by_group(spec, quoted):
        return "\n".join([f"{subject}: {total}.", *(f"  {line}" for line in groups), " ".join(caveats)]).rstrip()
    return " ".join([f"{subject}: {total}.", *caveats])


def agree_to_clusters(
    workspace: Workspace, ids: Sequence[str], choices: Sequence[ClusterSpec], confirm: Confirm
) -> StackFile | None:
    """Show what these clusters will cost, and ask. Gives the network to bring up first, if any.

    Each cluster will be the first of `choices` that can be had.
    """
    first, *others = (cost(spec, len(ids)) for spec in choices)
    provider = providers.get(choices[0].provider)
    provider.require_installed()
    account = provider.account(choices[0])
    network = networks.plan_for(workspace, choices[0])
    # Not even the network is made for machines that cannot be had.
    provider.preflight(choices, network.network() if network else None)
    costs = [first, *(f"Failing that: {each}" for each in others)]
    confirm(_question(workspace, ", ".join(ids), choices[0], costs, network, account))
    return network


def agree_to_storage(workspace: Workspace, storage_id: str, spec: StorageSpec, confirm: Confirm) -> StackFile | None:
    """Show what storage will cost, and ask. Gives the network to bring up first, if any."""
    provider = providers.get(spec.provider)
    if spec.backing != storage_descriptor.S3:
        provider.require_installed()
    account = provider.account(spec)
    network = networks.plan_for(workspace, spec)
    confirm(_question(workspace, storage_id, spec, [cost(spec)], network, account))
    return network


def _question(
    workspace: Workspace, ids: str, spec: Spec, costs: list[str], network: StackFile | None, account: str | None
) -> str:
    lines = list(costs)
    if network:
        lines.append(networks.cost(network))
    if spec.traits.state_in_s3:
        lines += shared_state.notice_before_renting(workspace)
    lines.append(f"Create {ids} in {account}?" if account else f"Create {ids}?")
    return "\n".join(lines)


def still_billing(stack: stacks.Stack | None, *, destroyed: bool = False) -> str:
    """What of a stack goes on billing, as lines to append to a message. `stack` is as it was before a destroy."""
    if not stack or not stack.identity:
        return ""
    report = providers.get(stack.identity["provider"]).pricing.still_billing(stack, destroyed=destroyed)
    return f"\n{report}" if report else ""
