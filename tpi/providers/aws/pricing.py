"""What stacks cost on AWS."""

from collections.abc import Iterator

from tpi import text
from tpi.formats import storage_descriptor
from tpi.formats.prices import Charges, NodePrices, Reservation, StorageRate, StoredQuote
from tpi.formats.providers import Site
from tpi.formats.storage_descriptor import Storage
from tpi.node.metering.charges import HOURS_A_MONTH
from tpi.providers.aws import price_list, still_billing
from tpi.providers.aws.price_list import ADDRESS, DISK_GB, EFS_GB, NAT, NAT_COST, OPENZFS_GB, OPENZFS_MBPS, S3_GB
from tpi.providers.aws.quote import Quote, market_of
from tpi.providers.pricing import CATALOG, SPOT, STACK, UNKNOWN, Price, Pricing
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.providers import ec2
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.workspace.stacks import Stack


class AwsPricing(Pricing):
    why_unmeasured = "AWS measures it once a day."
    network_per_month = NAT + ADDRESS

    def quote(self, spec: ClusterSpec, pinned: StoredQuote | None) -> StoredQuote:
        return (_matching(spec, pinned) or price_list.quote_once(market_of(spec))[0]).to_json()

    def quote_failures(self, quote: StoredQuote) -> list[str]:
        if (quoted := Quote.from_json(quote)).is_answered:
            return []
        return [
            f"Asking AWS for its price failed: {failure}" for failure in price_list.quote_once(quoted.market)[1][:1]
        ]

    def for_limits(self, spec: Spec) -> float:
        """Neither a stack's own price nor spot's, which can rise, takes it below AWS's list price.

        That also stands in for a Capacity Block's, which is unknown.
        """
        if isinstance(spec, ClusterSpec) and spec.aws and spec.aws.is_prepaid:
            spec = spec.model_copy(update={"aws": spec.aws.model_copy(update={"purchase": "reservation"})})
        return max(self.price(spec).counted, self.price(_without_own_price(spec)).counted)

    def node_prices(self, spec: ClusterSpec, quote: StoredQuote | None = None) -> NodePrices:
        assert spec.aws
        quoted = _matching(spec, quote) or Quote(market_of(spec))
        worker = spec.price_per_node_hour
        if worker is None and not spec.aws.is_prepaid:  # Each block has a price of its own.
            worker = quoted.worker
        return {"worker": worker, "jumphost": quoted.jumphost or ec2.price(ec2.JUMPHOSTS["x86_64"])}

    def disks_per_hour(self, spec: ClusterSpec) -> float:
        """The nodes' disks, and the public address."""
        assert spec.aws
        gigabytes = spec.aws.disk_gb * spec.worker_count + (ec2.JUMPHOST_DISK_GB if spec.has_jumphost else 0)
        return (gigabytes * DISK_GB + ADDRESS) / HOURS_A_MONTH

    def cluster_price(self, spec: ClusterSpec, quote: StoredQuote | None) -> Price:
        if (nodes := self.nodes_per_hour(spec, quote)) is None:
            return Price(None, UNKNOWN)
        total = nodes + self.disks_per_hour(spec)
        if spec.price_per_node_hour is not None:
            return Price(total, STACK)
        quoted = _matching(spec, quote)
        return Price(total, SPOT if quoted and quoted.spot else CATALOG)

    def charges(self, spec: ClusterSpec, quote: StoredQuote | None, zone: str) -> Charges:
        assert spec.aws
        charges = Charges(disks=round(self.disks_per_hour(spec), 6), state={"per_tb_month": EFS_GB * 1000})
        if spec.aws.is_spot and spec.price_per_node_hour is None:
            charges["spot"] = {"type": ec2.type_of(spec.instance_type), "zone": zone}
        if spec.aws.reservation:
            charges["reservation"] = Reservation(id=spec.aws.reservation, prepaid=spec.aws.is_prepaid)
            if (worker := self.node_prices(spec, quote)["worker"]) is not None:
                charges["reservation"]["per_hour"] = round(worker * spec.worker_count, 6)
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
        assert spec.aws
        ec2_type, quoted = ec2.type_of(spec.instance_type), _matching(spec, quote)
        has_price = self.nodes_per_hour(spec, quote) is not None
        if spec.aws.is_prepaid:
            if not has_price:
                yield "tpi cannot ask what a Capacity Block cost. `price_per_node_hour` gives it a price."
        elif not has_price:
            why = "AWS gave no price for" if quoted else "AWS has not been asked, and the catalog has no price for"
            yield f"{why} {ec2_type}. `price_per_node_hour` gives it one."
            if spec.budget:
                yield "Without a price, its `budget` is refused."
        elif (listed := self.price(_without_own_price(spec), quote)) != self.price(spec, quote):
            yield f"Without the stack's own price: {listed}."
        disks = text.dollars(self.disks_per_hour(spec) * HOURS_A_MONTH)
        yield (
            f"Its disks and address, {disks} a month of the cost, bill while it is stopped too. "
            f"Homes and jobs add {text.dollars(EFS_GB)} a month for each GB, and traffic is extra."
        )
        yield from _priced_elsewhere("Its disks, address, homes and jobs are", spec.aws.regions)
        if ec2.price(ec2_type) and not spec.aws.is_prepaid and not (quoted and quoted.is_answered):
            yield f"List prices are {ec2.PRICED}."
        if quoted and quoted.spot:
            yield "The spot price moves, and the workers can be taken back."
        elif spec.aws.is_spot:
            yield "Spot costs at most the on-demand price, and can be taken back."
        elif spec.aws.is_prepaid:
            yield (
                "The workers are paid for with the block, at its price, and are terminated half an hour before it ends."
            )
        elif spec.aws.reservation:
            yield "The workers are charged through the reservation, used or not."

    def still_billing(self, stack: Stack, *, destroyed: bool = False) -> str:
        return still_billing.report(stack, destroyed=destroyed)

    def left_by_teardown(self, stack: Stack) -> list[str]:
        lines = still_billing.report(stack).splitlines()
        return [line.strip() for line in lines[1:] or lines]

    def reserved_until(self, site: Site, reservation: str) -> float:
        return price_list.reserved_until(site, reservation)

    def free_places(self, site: Site, reservation: str, since: float, until: float) -> float | None:
        return price_list.free_places(site, reservation, since, until)


def _matching(spec: ClusterSpec, stored: StoredQuote | None) -> Quote | None:
    """The quote, if it is for this cluster's machines."""
    quote = Quote.from_json(stored) if stored else None
    return quote if quote and quote.market == market_of(spec) else None


def _without_own_price(spec: Spec) -> Spec:
    return spec.model_copy(update=dict.fromkeys({"price_per_node_hour", "price_per_tb_month"} & spec.model_fields_set))


def _priced_elsewhere(subject: str, regions: list[str]) -> Iterator[str]:
    if others := [region for region in regions if region != ec2.PRICED_REGION]:
        yield f"{subject} priced as in {ec2.PRICED_REGION}, and may cost more in {text.some(others)}."
