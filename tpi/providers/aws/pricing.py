"""What stacks cost on AWS."""

from collections.abc import Iterator
from typing import cast

from tpi import text
from tpi.formats import storage_descriptor
from tpi.formats.descriptor import FIRST_GROUP
from tpi.formats.prices import Charges, GroupCharges, Reservation, StorageRate, StoredQuote
from tpi.formats.providers import Site
from tpi.formats.storage_descriptor import Storage
from tpi.node.metering.charges import HOURS_A_MONTH
from tpi.providers.aws import price_list, still_billing
from tpi.providers.aws.price_list import ADDRESS, DISK_GB, EFS_GB, NAT, NAT_COST, OPENZFS_GB, OPENZFS_MBPS, S3_GB
from tpi.providers.aws.quote import Quote, bought, by_group, joined, market_of, matching
from tpi.providers.pricing import CATALOG, MIXED, SPOT, STACK, UNKNOWN, Price, Pricing
from tpi.spec.cluster import ClusterSpec, NodeGroup
from tpi.spec.network import NetworkSpec
from tpi.spec.providers import ec2
from tpi.spec.providers.aws import AwsGroup
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.workspace.stacks import Stack


class AwsPricing(Pricing):
    why_unmeasured = "AWS measures it once a day."
    network_per_month = NAT + ADDRESS

    def quote(self, spec: ClusterSpec, pinned: StoredQuote | None) -> StoredQuote:
        def of(group: NodeGroup) -> Quote:
            return matching(spec, group, pinned) or price_list.quote_once(market_of(spec, group))[0]

        return joined({group.name: of(group).to_json() for group in spec.groups_with_nodes()})

    def quote_failures(self, quote: StoredQuote) -> list[str]:
        unanswered = (quoted for quoted in by_group(quote).values() if not quoted.is_answered)
        failures = [failure for quoted in unanswered for failure in price_list.quote_once(quoted.market)[1]]
        return [f"Asking AWS for its price failed: {failure}" for failure in failures[:1]]

    def for_limits(self, spec: Spec) -> float:
        """Neither a stack's own price nor spot's, which can rise, takes it below AWS's list price.

        That also stands in for a Capacity Block's, which is unknown.
        """
        if not isinstance(spec, ClusterSpec):
            listed = spec.model_copy(update=dict.fromkeys({"price_per_tb_month"} & spec.model_fields_set))
            return max(self.price(spec).counted, self.price(listed).counted)
        nodes = (self.jumphost_price(spec, None) or 0) if spec.has_jumphost else 0
        for group in spec.groups_with_nodes():
            nodes += group.nodes * max(group.price_per_node_hour or 0, _listed(group) or 0)
        return round(nodes, 4) + self.disks_per_hour(spec)

    def unpriced_for_limits(self, spec: ClusterSpec) -> list[NodeGroup]:
        return [group for group in super().unpriced_for_limits(spec) if _listed(group) is None]

    def worker_price(self, spec: ClusterSpec, group: NodeGroup, quote: StoredQuote | None) -> float | None:
        if group.price_per_node_hour is not None or bought(group).is_prepaid:  # Each block has a price of its own.
            return group.price_per_node_hour
        return (matching(spec, group, quote) or Quote(market_of(spec, group))).worker

    def jumphost_price(self, spec: ClusterSpec, quote: StoredQuote | None) -> float | None:
        quoted = matching(spec, spec.group(FIRST_GROUP), quote)
        return (quoted and quoted.jumphost) or ec2.price(ec2.JUMPHOSTS["x86_64"])

    def disks_per_hour(self, spec: ClusterSpec) -> float:
        """The nodes' disks, and the public address."""
        gigabytes = sum(bought(group).disk_gb * group.nodes for group in spec.node_groups())
        gigabytes += ec2.JUMPHOST_DISK_GB if spec.has_jumphost else 0
        return (gigabytes * DISK_GB + ADDRESS) / HOURS_A_MONTH

    def group_price(self, spec: ClusterSpec, group: NodeGroup, quote: StoredQuote | None) -> Price:
        if (price := self.worker_price(spec, group, quote)) is None:
            return Price(None, UNKNOWN)
        if group.price_per_node_hour is not None:
            return Price(price * group.nodes, STACK)
        quoted = matching(spec, group, quote)
        return Price(price * group.nodes, SPOT if quoted and quoted.spot else CATALOG)

    def cluster_price(self, spec: ClusterSpec, quote: StoredQuote | None) -> Price:
        if (nodes := self.nodes_per_hour(spec, quote)) is None:
            return Price(None, UNKNOWN)
        basis, *others = {self.group_price(spec, group, quote).basis for group in spec.groups_with_nodes()} - {UNKNOWN}
        return Price(nodes + self.disks_per_hour(spec), MIXED if others else basis, unpriced=self.unpriced(spec, quote))

    def charges(self, spec: ClusterSpec, quote: StoredQuote | None, zone: str) -> Charges:
        first, *others = spec.groups_with_nodes()
        charges = cast(Charges, self._group_charges(spec, first, quote, zone))
        charges |= {"disks": round(self.disks_per_hour(spec), 6), "state": {"per_tb_month": EFS_GB * 1000}}
        if others:
            charges["groups"] = {group.name: self._group_charges(spec, group, quote, zone) for group in others}
        return charges

    def _group_charges(self, spec: ClusterSpec, group: NodeGroup, quote: StoredQuote | None, zone: str) -> GroupCharges:
        charges, table = GroupCharges(), bought(group)
        if table.is_spot and group.price_per_node_hour is None:
            charges["spot"] = {"type": ec2.type_of(group.instance_type), "zone": zone}
        if table.reservation:
            charges["reservation"] = Reservation(id=table.reservation, prepaid=table.is_prepaid)
            if (worker := self.worker_price(spec, group, quote)) is not None:
                charges["reservation"]["per_hour"] = round(worker * group.nodes, 6)
        return charges

    def list_price(self, spec: StorageSpec) -> Price:
        assert spec.aws
        if spec.backing == storage_descriptor.OPENZFS:
            per_month = OPENZFS_GB * (spec.size_gb or 0) + OPENZFS_MBPS * spec.aws.throughput
            return Price(per_month / HOURS_A_MONTH, CATALOG)
        each_gb = EFS_GB if spec.backing == storage_descriptor.EFS else S3_GB * len(spec.aws.regions)
        return self.by_size(spec, round(each_gb * 1000, 2), CATALOG)

    def can_measure(self, backing: str) -> bool:
        return backing in (storage_descriptor.EFS, storage_descriptor.AWS_BUCKET)

    def where_measured(self, storage: Storage) -> StorageRate:
        if storage.backing == storage_descriptor.AWS_BUCKET:
            return {"bucket": storage.site["bucket"], "region": storage.site["region"]}
        return {"path": storage.path} if storage.backing == storage_descriptor.EFS else {}

    def describe_network(self, network: str, spec: NetworkSpec) -> str:
        if spec.aws.vpc:
            return f"Network '{network}' is a VPC that you have, and adds no cost."
        new = f"Network '{network}' is new, and stays until you destroy it. Its NAT costs {NAT_COST}."
        return " ".join([new, *self.caveats(spec)])

    def caveats(self, spec: Spec, quote: StoredQuote | None = None) -> list[str]:
        if isinstance(spec, ClusterSpec):
            return list(self._cluster_caveats(spec, quote))
        caveats = []
        if isinstance(spec, StorageSpec) and spec.backing == storage_descriptor.EFS:
            caveats.append("EFS also charges $0.03 for each GB read and $0.06 for each written.")
        elif isinstance(spec, StorageSpec) and spec.type == "object":
            caveats.append("Old versions count too.")
        if self.price(spec).basis == CATALOG:
            caveats += _priced_elsewhere("It is", spec.table.regions)
        return caveats

    def _cluster_caveats(self, spec: ClusterSpec, quote: StoredQuote | None) -> Iterator[str]:
        groups = spec.groups_with_nodes()
        for group in groups:
            if self.worker_price(spec, group, quote) is None:
                yield spec.about(group, _why_unpriced(group, matching(spec, group, quote)))
                if price_list.needs_price(spec, group):
                    yield "Without a price, its `budget` is refused."
        is_prepaid = any(bought(group).is_prepaid for group in groups)
        if not is_prepaid and (listed := self.price(_without_own_prices(spec), quote)) != self.price(spec, quote):
            yield f"Without the stack's own price: {listed}."
        disks = text.dollars(self.disks_per_hour(spec) * HOURS_A_MONTH)
        yield (
            f"Its disks and address, {disks} a month of the cost, bill while it is stopped too. "
            f"Homes and jobs add {text.dollars(EFS_GB)} a month for each GB, and traffic is extra."
        )
        yield from _priced_elsewhere("Its disks, address, homes and jobs are", spec.table.regions)
        if any(_goes_by_catalog(group, matching(spec, group, quote)) for group in groups):
            yield f"List prices are {ec2.PRICED}."
        for group in groups:
            if terms := _terms(bought(group), matching(spec, group, quote)):
                yield spec.about(group, terms)

    def still_billing(self, stack: Stack, *, destroyed: bool = False) -> str:
        return still_billing.report(stack, destroyed=destroyed)

    def left_by_teardown(self, stack: Stack) -> list[str]:
        lines = still_billing.report(stack).splitlines()
        return [line.strip() for line in lines[1:] or lines]

    def reserved_until(self, site: Site, reservation: str) -> float:
        return price_list.reserved_until(site, reservation)

    def free_places(self, site: Site, reservation: str, since: float, until: float) -> float | None:
        return price_list.free_places(site, reservation, since, until)


def _listed(group: NodeGroup) -> float | None:
    """The catalog's price for one of its workers."""
    return ec2.price(ec2.type_of(group.instance_type))


def _goes_by_catalog(group: NodeGroup, quoted: Quote | None) -> bool:
    return bool(_listed(group)) and not bought(group).is_prepaid and not (quoted and quoted.is_answered)


def _why_unpriced(group: NodeGroup, quoted: Quote | None) -> str:
    key = group.key("price_per_node_hour")
    if bought(group).is_prepaid:
        return f"tpi cannot ask what a Capacity Block cost. `{key}` gives it a price."
    why = "AWS gave no price for" if quoted else "AWS has not been asked, and the catalog has no price for"
    return f"{why} {ec2.type_of(group.instance_type)}. `{key}` gives it one."


def _terms(table: AwsGroup, quoted: Quote | None) -> str | None:
    """What comes with buying workers in this way."""
    if quoted and quoted.spot:
        return "The spot price moves, and the workers can be taken back."
    if table.is_spot:
        return "Spot costs at most the on-demand price, and can be taken back."
    if table.is_prepaid:
        return "The workers are paid for with the block, at its price, and are terminated half an hour before it ends."
    return "The workers are charged through the reservation, used or not." if table.reservation else None


def _without_own_prices(spec: ClusterSpec) -> ClusterSpec:
    unpriced = {"price_per_node_hour": None}
    groups = {name: group.model_copy(update=unpriced) for name, group in spec.groups.items()}
    return spec.model_copy(update={**unpriced, "groups": groups})


def _priced_elsewhere(subject: str, regions: list[str]) -> Iterator[str]:
    if others := [region for region in regions if region != ec2.PRICED_REGION]:
        yield f"{subject} priced as in {ec2.PRICED_REGION}, and may cost more in {text.some(others)}."
