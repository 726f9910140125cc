"""What people are told before they rent anything, and of what still bills afterwards."""

from collections.abc import Sequence
from functools import cache

from tpi.components.aws.resources import Placement, Prices
from tpi.errors import TRY_ANOTHER_TYPE, TpiError
from tpi.formats import storage_descriptor
from tpi.formats.descriptor import Descriptor
from tpi.lifecycle import networks
from tpi.lifecycle.updates import Confirm
from tpi.providers.aws import billing, pricing
from tpi.remote import aws_api
from tpi.spec import prices
from tpi.spec.cluster import ClusterSpec
from tpi.spec.prices import Spec
from tpi.spec.providers import ec2
from tpi.spec.quote import Quote
from tpi.spec.stack_file import StackFile
from tpi.spec.storage import StorageSpec
from tpi.tools import extras
from tpi.workspace import shared_state, stacks
from tpi.workspace.folder import Workspace

_ask_aws = cache(pricing.quote)  # One command shows one price.


def quote(spec: Spec | None, cluster: Descriptor | None = None) -> Quote | None:
    """The one that this cluster has, if it is for these machines. Otherwise AWS is asked, and need not answer."""
    if not isinstance(spec, ClusterSpec) or not (market := spec.market):
        return None
    if cluster and (pinned := Quote.from_json(cluster.quote)) and pinned.market == market:
        return pinned
    return _ask_aws(market)[0]


def cost(spec: Spec, count: int = 1, cluster: Descriptor | None = None) -> str:
    """`cluster` is what the spec is an edit of."""
    quoted = quote(spec, cluster)
    price, what = prices.of(spec, quoted), ""
    failures = _ask_aws(quoted.market)[1] if quoted and not (quoted.spot or quoted.on_demand) else []
    if isinstance(spec, ClusterSpec):
        machine = ec2.type_of(spec.instance_type) if spec.aws else spec.instance_type
        what = f" for {spec.worker_count} x {machine}{' and a jumphost' * spec.has_jumphost}" + f", {count} times" * (
            count > 1
        )
        price = price._replace(per_hour=price.per_hour and price.per_hour * count)
    unasked = [f"Asking AWS for its price failed: {failures[0]}"] if failures else []
    idle = spec.saves_nothing if isinstance(spec, ClusterSpec) and spec.idle_stop else None
    return " ".join(filter(None, [f"Cost{what}: {price}.", *prices.caveats(spec, quoted), idle, *unasked]))


def _ask(workspace: Workspace, lines: list[str], network: StackFile | None, question: str, confirm: Confirm) -> None:
    lines += [networks.cost(network)] if network else []
    lines += shared_state.before_renting(workspace)
    confirm("\n".join([*lines, question]))


def agree_to_clusters(
    workspace: Workspace, ids: Sequence[str], choices: Sequence[ClusterSpec], confirm: Confirm
) -> StackFile | None:
    """Of each cluster, the first choice that can be had will be made. Gives the network to bring up first."""
    costs = [cost(spec, len(ids)) for spec in choices]
    lines = [costs[0], *(f"Failing that: {each}" for each in costs[1:])]
    if choices[0].kubernetes:
        extras.require("kubernetes")
    if not (table := choices[0].aws):
        confirm("\n".join([*lines, f"Create {', '.join(ids)}?"]))
        return None
    extras.require("aws")
    aws_api.account(table.region)
    for spec in (spec for spec in choices if spec.budget):
        Prices().update({}, Prices.inputs(spec, ""))
    if network := networks.plan_for(workspace, table):  # Not even that is made for machines that cannot be had.
        its = network.network().aws
        _require_one_to_be_had(
            choices, {"region": table.region, "network": table.network_id}, [*its.zones, *its.subnets]
        )
    _ask(workspace, lines, network, f"Create {', '.join(ids)} in AWS account {aws_api.account(table.region)}?", confirm)
    return network


def _require_one_to_be_had(choices: Sequence[ClusterSpec], site: aws_api.Site, zones: list[str]) -> None:
    for spec in choices:
        try:
            Placement().update({}, Placement.inputs(spec, site, zones))
        except TpiError as error:
            if spec is choices[-1] or TRY_ANOTHER_TYPE not in str(error):
                raise
        else:
            return


def agree_to_storage(workspace: Workspace, storage_id: str, spec: StorageSpec, confirm: Confirm) -> StackFile | None:
    """Gives the network to bring up first."""
    if spec.kubernetes:
        extras.require("kubernetes")
    if not spec.aws:
        confirm(f"{cost(spec)}\nCreate {storage_id}?")
        return None
    extras.require("aws")
    question = f"Create {storage_id} in AWS account {aws_api.account(spec.aws.region)}?"
    network = networks.plan_for(workspace, spec.aws) if spec.type == "shared" else None
    _ask(workspace, [cost(spec)], network, question, confirm)
    return network


def still_billing(stack: stacks.Stack | None, *, destroyed: bool = False) -> str:
    """Lines to add to a message. `stack` is as it was before a destroy."""
    if not stack or stack.identity.get("provider") != "aws":
        return ""
    identity = stack.identity
    also = [f"storage '{m['id']}'" for m in identity.get("mounts", {}).values() if m["provider"] == "aws"]
    also += [f"the archive '{cluster.archive['id']}'"] if (cluster := stack.descriptor()) and cluster.archive else []
    if cluster and cluster.backup and cluster.backup["provider"] == "aws":
        also.append(f"the backups in '{cluster.backup['id']}'")
    if destroyed and identity.get("backing") == storage_descriptor.OPENZFS:
        also.append("FSx's final backup, until you delete it: `aws fsx describe-backups`")
    if destroyed and stack.outputs("aws:efs/backupPolicy:BackupPolicy"):
        also.append("the volume's backups, until AWS Backup lets them expire after 35 days")
    return "\n" + billing.report(identity["site"], identity["uuid"], also)
