"""What a stack costs, and on whose word."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tpi import text
from tpi.formats import storage_descriptor
from tpi.node.metering import charges
from tpi.spec.catalog import InstanceType
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.providers import ec2
from tpi.spec.quote import Quote
from tpi.spec.storage import StorageSpec

HOURS_A_MONTH = charges.HOURS_A_MONTH
CATALOG, SPOT, STACK, REFERENCE, FREE, UNKNOWN = "catalog", "spot", "stack", "reference", "free", "unknown"

# Dollars an hour for a GPU or a core, and a month for 1,000 GB. They give a sense of scale, and are never spend.
_REFERENCE = {"B300": 5.49, "B200": 4.99, "H200": 2.99, "H100": 1.99, "L40S": 1.49, "CPU": 0.015}
_REFERENCE_STORAGE = {"shared": 100, "object": 20}

# On AWS, dollars a month, as ec2.PRICED.
DISK_GB, ADDRESS, NAT, EFS_GB, S3_GB, OPENZFS_GB, OPENZFS_MBPS = 0.08, 3.65, 32.85, 0.30, 0.023, 0.09, 0.26

_LABELS = {
    CATALOG: "AWS's list price",
    SPOT: "AWS's spot price",
    STACK: "the stack's price",
    REFERENCE: "reference price, not spend",
}

Spec = ClusterSpec | StorageSpec | NetworkSpec


class Price(NamedTuple):
    per_hour: float | None
    basis: str
    per_tb_month: float | None = None  # Of storage that bills for what it holds.

    @property
    def counted(self) -> float:
        """What counts towards a total or a limit."""
        return self.per_hour or 0 if self.basis in (CATALOG, SPOT, STACK) else 0

    def to_json(self) -> dict[str, Any]:
        hour = self.per_hour
        amounts = {"per_hour": hour and round(hour, 4), "per_month": hour and round(hour * HOURS_A_MONTH, 2)}
        return {**amounts, "per_tb_month": self.per_tb_month, "basis": self.basis}

    def __str__(self) -> str:
        if self.basis in (FREE, UNKNOWN):
            return self.basis
        if self.per_hour is None:
            return f"{text.dollars(self.per_tb_month)} a month for each TB stored ({_LABELS[self.basis]})"
        return f"{rate(self.per_hour)} ({_LABELS[self.basis]}{', when full' * bool(self.per_tb_month)})"


def rate(per_hour: float) -> str:
    return f"{text.dollars(per_hour)} an hour, {text.dollars(per_hour * HOURS_A_MONTH)} a month"


def of(spec: Spec, quote: Quote | None = None) -> Price:
    """Without a quote, this goes by the catalog alone, which has no spot prices."""
    if isinstance(spec, NetworkSpec):
        return Price(0, FREE) if spec.aws.vpc else Price((NAT + ADDRESS) / HOURS_A_MONTH, CATALOG)
    return _of_cluster(spec, quote) if isinstance(spec, ClusterSpec) else _of_storage(spec)


def for_limits(spec: Spec) -> float:
    """Dollars an hour. Neither a stack's own price nor spot's, which can rise, takes it below AWS's list price.

    That also stands in for a Capacity Block's, which is unknown.
    """
    if isinstance(spec, ClusterSpec) and spec.aws and spec.is_prepaid:
        spec = spec.model_copy(update={"aws": spec.aws.model_copy(update={"purchase": "reservation"})})
    return max(of(spec).counted, _listed(spec).counted)


def _listed(spec: Spec, quote: Quote | None = None) -> Price:
    own = dict.fromkeys({"price_per_node_hour", "price_per_tb_month"} & spec.model_fields_set)
    return of(spec.model_copy(update=own) if spec.aws and own else spec, quote)


def of_disks(spec: ClusterSpec) -> float:
    """Dollars an hour for the nodes' disks and the public address, which bill while the nodes are off too."""
    if not spec.aws:
        return 0
    gigabytes = spec.aws.disk_gb * spec.worker_count + (ec2.JUMPHOST_DISK_GB if spec.has_jumphost else 0)
    return (gigabytes * DISK_GB + ADDRESS) / HOURS_A_MONTH


def _has_spot_price(spec: ClusterSpec, quote: Quote | None) -> bool:
    return bool(quote and quote.market == spec.market and quote.spot)


def _of_cluster(spec: ClusterSpec, quote: Quote | None) -> Price:
    if (nodes := spec.price(quote)) is not None:
        if not (price := nodes + of_disks(spec)):
            return Price(0, FREE)
        if spec.price_per_node_hour is not None:
            return Price(price, STACK)
        return Price(price, SPOT if _has_spot_price(spec, quote) else CATALOG)
    if not spec.aws and (shape := InstanceType.parse(spec.instance_type)).model in _REFERENCE:
        return Price(round(_REFERENCE[shape.model] * shape.count * spec.worker_count, 4), REFERENCE)
    return Price(None, UNKNOWN)


def _of_storage(spec: StorageSpec) -> Price:
    if (per_tb := spec.price_per_tb_month) is not None:
        basis = STACK if per_tb else FREE
    elif spec.backing in (storage_descriptor.VOLUME, storage_descriptor.SERVER):
        per_tb, basis = 0, FREE
    elif not spec.aws:
        per_tb, basis = _REFERENCE_STORAGE[spec.type], REFERENCE
    elif spec.backing == storage_descriptor.OPENZFS:
        return Price((OPENZFS_GB * (spec.size_gb or 0) + OPENZFS_MBPS * spec.aws.throughput) / HOURS_A_MONTH, CATALOG)
    else:
        each_gb = EFS_GB if spec.backing == storage_descriptor.EFS else S3_GB * (1 + len(spec.aws.replicate_to))
        per_tb, basis = round(each_gb * 1000, 2), CATALOG
    if basis == FREE:
        return Price(0, FREE)
    if not spec.size_gb:
        return Price(None, basis, per_tb)
    by_use = spec.type == "object" or spec.backing == storage_descriptor.EFS
    return Price(per_tb * spec.size_gb / 1000 / HOURS_A_MONTH, basis, per_tb if by_use else None)


def caveats(spec: Spec, quote: Quote | None = None) -> list[str]:
    """What the figure leaves out."""
    if not spec.aws:
        fake = isinstance(spec, ClusterSpec) and spec.provider == "local"
        return ["Its nodes are containers on this machine, and any GPUs are placeholders."] * fake
    if isinstance(spec, ClusterSpec):
        return list(_of_a_rented_cluster(spec, quote if quote and quote.market == spec.market else None))
    found = []
    if isinstance(spec, StorageSpec) and spec.backing == storage_descriptor.EFS:
        found.append("EFS also charges $0.03 for each GB read and $0.06 for each written.")
    elif isinstance(spec, StorageSpec) and spec.type == "object":
        found.append("Old versions count too.")
    if of(spec).basis == CATALOG:
        copies = spec.aws.replicate_to if isinstance(spec, StorageSpec) else []
        found += _priced_elsewhere("It is", spec.aws.region, *copies)
    return found


def _priced_elsewhere(subject: str, *regions: str) -> Iterator[str]:
    if others := [region for region in regions if region != ec2.PRICED_REGION]:
        yield f"{subject} priced as in {ec2.PRICED_REGION}, and may cost more in {text.some(others)}."


def _of_a_rented_cluster(spec: ClusterSpec, quote: Quote | None) -> Iterator[str]:
    assert spec.aws
    ec2_type = ec2.type_of(spec.instance_type)
    if spec.is_prepaid:
        if spec.price(quote) is None:
            yield "tpi cannot ask what a Capacity Block cost. `price_per_node_hour` gives it a price."
    elif spec.price(quote) is None:
        why = "AWS gave no price for" if quote else "AWS has not been asked, and the catalog has no price for"
        yield f"{why} {ec2_type}. `price_per_node_hour` gives it one."
        if spec.budget:
            yield "Without a price, its `budget` is refused."
    elif _listed(spec, quote) != of(spec, quote):
        yield f"Without the stack's own price: {_listed(spec, quote)}."
    yield (
        f"Its disks and address, {text.dollars(of_disks(spec) * HOURS_A_MONTH)} a month of the cost, bill while it is "
        f"stopped too. Homes and jobs add {text.dollars(EFS_GB)} a month for each GB, and traffic is extra."
    )
    yield from _priced_elsewhere("Its disks, address, homes and jobs are", spec.aws.region)
    if ec2.price(ec2_type) and not spec.is_prepaid and not (quote and (quote.spot or quote.on_demand)):
        yield f"List prices are {ec2.PRICED}."
    if _has_spot_price(spec, quote):
        yield "The spot price moves, and the workers can be taken back."
    elif spec.aws.is_spot:
        yield "Spot costs at most the on-demand price, and can be taken back."
    elif spec.is_prepaid:
        yield "The workers are paid for with the block, at its price, and are terminated half an hour before it ends."
    elif spec.aws.reservation:
        yield "The workers are charged through the reservation, used or not."
