"""What a stack costs, and on whose word."""

from typing import Any, NamedTuple

from tpi import text
from tpi.spec import ec2, stored
from tpi.spec.catalog import InstanceType
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.storage import StorageSpec

HOURS_A_MONTH = 730
CATALOG, STACK, REFERENCE, FREE, UNKNOWN = "catalog", "stack", "reference", "free", "unknown"

# Dollars an hour for a GPU or a core, and a month for 1,000 GB. They give a sense of scale, and are never spend.
_REFERENCE = {"B300": 5.49, "B200": 4.99, "H200": 2.99, "H100": 1.99, "L40S": 1.49, "CPU": 0.015}
_REFERENCE_STORAGE = {"shared": 100, "object": 20}

# On AWS, dollars a month, as ec2.PRICED.
DISK_GB, ADDRESS, NAT, EFS_GB, S3_GB, OPENZFS_GB, OPENZFS_MBPS = 0.08, 3.65, 32.85, 0.30, 0.023, 0.09, 0.26

_LABELS = {CATALOG: "AWS's list price", STACK: "the stack's price", REFERENCE: "reference price, not spend"}

Spec = ClusterSpec | StorageSpec | NetworkSpec


class Price(NamedTuple):
    per_hour: float | None
    basis: str
    per_tb_month: float | None = None  # Of storage that bills for what it holds.

    @property
    def counted(self) -> float:
        """What counts towards a total or a limit."""
        return self.per_hour or 0 if self.basis in (CATALOG, STACK) else 0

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


def of(spec: Spec) -> Price:
    if isinstance(spec, NetworkSpec):
        return Price(0, FREE) if spec.aws.vpc else Price((NAT + ADDRESS) / HOURS_A_MONTH, CATALOG)
    return _of_cluster(spec) if isinstance(spec, ClusterSpec) else _of_storage(spec)


def for_limits(spec: Spec) -> float:
    """Dollars an hour. A stack's own price cannot take it below AWS's."""
    return max(of(spec).counted, _listed(spec).counted)


def _listed(spec: Spec) -> Price:
    own = dict.fromkeys({"price_per_node_hour", "price_per_tb_month"} & spec.model_fields_set)
    return of(spec.model_copy(update=own) if spec.aws and own else spec)


def _of_cluster(spec: ClusterSpec) -> Price:
    if (price := spec.price()) is not None:
        return Price(price, FREE if not price else CATALOG if spec.price_per_node_hour is None else STACK)
    if not spec.aws and (shape := InstanceType.parse(spec.instance_type)).model in _REFERENCE:
        return Price(round(_REFERENCE[shape.model] * shape.count * spec.worker_count, 4), REFERENCE)
    return Price(None, UNKNOWN)


def _of_storage(spec: StorageSpec) -> Price:
    if (per_tb := spec.price_per_tb_month) is not None:
        basis = STACK if per_tb else FREE
    elif spec.backing in (stored.VOLUME, stored.SERVER):
        per_tb, basis = 0, FREE
    elif not spec.aws:
        per_tb, basis = _REFERENCE_STORAGE[spec.type], REFERENCE
    elif spec.backing == stored.OPENZFS:
        return Price((OPENZFS_GB * (spec.size_gb or 0) + OPENZFS_MBPS * spec.aws.throughput) / HOURS_A_MONTH, CATALOG)
    else:
        each_gb = EFS_GB if spec.backing == stored.EFS else S3_GB * (1 + len(spec.aws.replicate_to))
        per_tb, basis = round(each_gb * 1000, 2), CATALOG
    if basis == FREE:
        return Price(0, FREE)
    if not spec.size_gb:
        return Price(None, basis, per_tb)
    by_use = spec.type == "object" or spec.backing == stored.EFS
    return Price(per_tb * spec.size_gb / 1000 / HOURS_A_MONTH, basis, per_tb if by_use else None)


def caveats(spec: Spec) -> list[str]:
    """What the figure leaves out."""
    if isinstance(spec, NetworkSpec) or not spec.aws:
        fake = isinstance(spec, ClusterSpec) and spec.provider == "local"
        return ["Its nodes are containers on this machine, and any GPUs are placeholders."] * fake
    if isinstance(spec, StorageSpec):
        traffic = ["EFS also charges $0.03 for each GB read and $0.06 for each written."]
        return traffic if spec.backing == stored.EFS else ["Old versions count too."] * (spec.type == "object")
    if spec.price() is None:
        return [f"tpi has no price for {ec2.type_of(spec.instance_type)}. `price_per_node_hour` gives it one."]
    bought = {
        "reservation": "The workers are charged through the reservation, used or not.",
        "capacity-block": "The workers are paid for with the block, and are terminated half an hour before it ends.",
    }.get(spec.aws.purchase, "Spot costs less, and can be taken back." * spec.aws.is_spot)
    listed = f"Without the stack's own price: {_listed(spec)}." * (_listed(spec) != of(spec))
    return list(filter(None, [listed, f"Disks and traffic are extra. List prices are {ec2.PRICED}.", bought]))
