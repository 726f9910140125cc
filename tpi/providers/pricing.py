"""What a stack costs, and on whose word."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from tpi import text
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.prices import Charges, NodePrices, StorageRate, StoredQuote
from tpi.formats.providers import Site
from tpi.formats.storage_descriptor import Storage
from tpi.node.metering.charges import HOURS_A_MONTH
from tpi.spec.catalog import REFERENCE_PRICES, InstanceType
from tpi.spec.cluster import ClusterSpec, NodeGroup
from tpi.spec.network import NetworkSpec
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.workspace.stacks import Stack

CATALOG, SPOT, STACK, REFERENCE, FREE, UNKNOWN = "catalog", "spot", "stack", "reference", "free", "unknown"
MIXED = "mixed"  # Of a cluster whose groups are priced in different ways.

# Dollars a month for 1,000 GB. They give a sense of scale, and are never spend.
_REFERENCE_STORAGE = {"shared": 100, "object": 20}

_LABELS = {
    CATALOG: "list price",
    SPOT: "spot price",
    STACK: "the stack's price",
    MIXED: "each group at its own kind of price",
    REFERENCE: "reference price, not spend",
}


class PriceJson(TypedDict):
    per_hour: float | None
    per_month: float | None
    per_tb_month: float | None
    basis: str
    unpriced: list[str]


class Price(NamedTuple):
    per_hour: float | None
    basis: str
    per_tb_month: float | None = None  # Of storage that bills for what it holds.
    unpriced: tuple[str, ...] = ()  # The groups of a cluster that it leaves out.

    @property
    def counted(self) -> float:
        """What counts towards a total or a limit."""
        return self.per_hour or 0 if self.basis in (CATALOG, SPOT, STACK, MIXED) else 0

    def to_json(self) -> PriceJson:
        hour = self.per_hour
        return {
            "per_hour": hour and round(hour, 4),
            "per_month": hour and round(hour * HOURS_A_MONTH, 2),
            "per_tb_month": self.per_tb_month,
            "basis": self.basis,
            "unpriced": list(self.unpriced),
        }

    def __str__(self) -> str:
        if self.basis in (FREE, UNKNOWN):
            return self.basis
        label = _LABELS[self.basis]
        if self.per_hour is None:
            return f"{text.dollars(self.per_tb_month)} a month for each TB stored ({label})"
        if self.per_tb_month:
            label += ", when full"
        return f"{hourly_and_monthly(self.per_hour)} ({label}{text.without_unpriced(self.unpriced)})"


def hourly_and_monthly(per_hour: float) -> str:
    return f"{text.dollars(per_hour)} an hour, {text.dollars(per_hour * HOURS_A_MONTH)} a month"


class Pricing:
    """A provider's prices. As it stands, there are only those that stack files give, and reference prices for scale.

    Nothing here calls the provider but `quote`, and the methods that are about what is already up.
    """

    network_per_month: float = 0  # Dollars, for a network that tpi makes.
    # What people are told if it `can_measure` some storage, and has no size of it yet.
    why_unmeasured = "It has yet to be measured."

    def quote(self, spec: ClusterSpec, pinned: StoredQuote | None) -> StoredQuote | None:
        """What the provider says that these machines cost now, unless `pinned` is for the same ones. Never raises."""
        return None

    def quote_failures(self, quote: StoredQuote) -> list[str]:
        """Sentences that say why it has no price, if asking failed."""
        return []

    def price(self, spec: Spec, quote: StoredQuote | None = None) -> Price:
        """The stack's whole price. A quote for other machines is not used."""
        if isinstance(spec, ClusterSpec):
            return self.cluster_price(spec, quote)
        if isinstance(spec, StorageSpec):
            return self.storage_price(spec)
        return self.network_price(spec)

    def for_limits(self, spec: Spec) -> float:
        """The dollars an hour that a policy counts."""
        return self.price(spec).counted

    def unpriced_for_limits(self, spec: ClusterSpec) -> list[NodeGroup]:
        """The groups that bill, and that `for_limits` has no price for."""
        return [g for g in spec.groups_with_nodes() if spec.traits.billed and self.worker_price(spec, g, None) is None]

    def caveats(self, spec: Spec, quote: StoredQuote | None = None) -> list[str]:
        """Sentences that say what the price leaves out."""
        return []

    # Clusters

    def as_found(self, spec: ClusterSpec, cluster: Descriptor) -> ClusterSpec:
        """The spec with what an update has found of its machines, as far as that bears on their price."""
        return spec

    def worker_price(self, spec: ClusterSpec, group: NodeGroup, quote: StoredQuote | None) -> float | None:
        """Dollars for an hour of one of the group's workers, if that is known."""
        return group.price_per_node_hour

    def jumphost_price(self, spec: ClusterSpec, quote: StoredQuote | None) -> float | None:
        return 0

    def node_prices(self, spec: ClusterSpec, quote: StoredQuote | None = None) -> NodePrices:
        first, *others = spec.node_groups()
        prices = NodePrices(worker=self.worker_price(spec, first, quote), jumphost=self.jumphost_price(spec, quote))
        if others:
            prices["groups"] = {group.name: self.worker_price(spec, group, quote) for group in others}
        return prices

    def nodes_per_hour(self, spec: ClusterSpec, quote: StoredQuote | None = None, regrouped: int = 0) -> float | None:
        """Dollars for all the nodes together, while they are on. A group with no price hides no other's.

        `regrouped` of the first group's workers were found to be of other kinds, and so have no price.
        """
        first, *others = spec.groups_with_nodes()
        groups = [first._replace(nodes=first.nodes - regrouped), *others]
        workers = sum((self.worker_price(spec, group, quote) or 0) * group.nodes for group in groups)
        if not workers and self.unpriced(spec, quote):
            return None
        jumphost = (self.jumphost_price(spec, quote) or 0) if spec.has_jumphost else 0
        return round(workers + jumphost, 4)

    def unpriced(self, spec: ClusterSpec, quote: StoredQuote | None) -> tuple[str, ...]:
        """The groups that `nodes_per_hour` leaves out."""
        return tuple(group.name for group in spec.groups_with_nodes() if self.worker_price(spec, group, quote) is None)

    def disks_per_hour(self, spec: ClusterSpec) -> float:
        """Dollars for what bills while the nodes are off too."""
        return 0

    def group_price(self, spec: ClusterSpec, group: NodeGroup, quote: StoredQuote | None) -> Price:
        """Of all of a group's workers, while they are on."""
        if (price := self.worker_price(spec, group, quote)) is not None:
            return Price(round(price * group.nodes, 4), STACK) if price else Price(0, FREE)
        shape = InstanceType.parse(group.instance_type)
        if shape.model in REFERENCE_PRICES:
            return Price(round(REFERENCE_PRICES[shape.model] * shape.count * group.nodes, 4), REFERENCE)
        return Price(None, UNKNOWN)

    def cluster_price(self, spec: ClusterSpec, quote: StoredQuote | None) -> Price:
        """A reference price is never added to spend, so if any group has a price of its own, only those count."""
        prices = [self.group_price(spec, group, quote) for group in spec.groups_with_nodes()]
        if spend := sum(price.counted for price in prices):
            return Price(round(spend, 4), STACK, unpriced=self.unpriced(spec, quote))
        if any(price.basis == UNKNOWN for price in prices):
            return Price(None, UNKNOWN)
        reference = round(sum(price.per_hour or 0 for price in prices), 4)
        return Price(reference, REFERENCE) if reference else Price(0, FREE)

    def by_group(self, spec: Spec, quote: StoredQuote | None) -> list[str]:
        """A sentence with the price of each group, if a cluster has several and they are not all free."""
        if not isinstance(spec, ClusterSpec) or not spec.groups or self.cluster_price(spec, quote).basis == FREE:
            return []
        return [
            f"Group '{group.name}', {group.nodes} x {group.instance_type}: {self.group_price(spec, group, quote)}."
            for group in spec.groups_with_nodes()
        ]

    def charges(self, spec: ClusterSpec, quote: StoredQuote | None, zone: str) -> Charges:
        """What the login node has to meter besides its nodes' time and its storage."""
        return {}

    # Storage and networks

    def storage_price(self, spec: StorageSpec) -> Price:
        if spec.price_per_tb_month is not None:
            return self.by_size(spec, spec.price_per_tb_month, STACK)
        return self.list_price(spec)

    def list_price(self, spec: StorageSpec) -> Price:
        """Of storage whose file gives no price."""
        return self.by_size(spec, _REFERENCE_STORAGE[spec.type], REFERENCE)

    def by_size(self, spec: StorageSpec, per_tb_month: float, basis: str) -> Price:
        if not per_tb_month:
            return Price(0, FREE)
        if not spec.size_gb:
            return Price(None, basis, per_tb_month)
        when_full = per_tb_month * spec.size_gb / 1000 / HOURS_A_MONTH
        bills_by_use = spec.type == "object" or self.can_measure(spec.backing)
        return Price(when_full, basis, per_tb_month if bills_by_use else None)

    def can_measure(self, backing: str) -> bool:
        """Whether tpi can learn how much such storage holds."""
        return False

    def where_measured(self, storage: Storage) -> StorageRate:
        """The keys that tell a login node where to learn that."""
        return {}

    def network_price(self, spec: NetworkSpec) -> Price:
        if spec.table.is_borrowed or not self.network_per_month:
            return Price(0, FREE)
        return Price(self.network_per_month / HOURS_A_MONTH, CATALOG)

    def describe_network(self, network: str, spec: NetworkSpec) -> str:
        """What someone is told before a network is made for them."""
        return f"Network '{network}' adds no cost."

    # What is up

    def still_billing(self, stack: Stack, *, destroyed: bool = False) -> str | None:
        """A report for after a stop, a failure or a destroy. `stack` is as it was before. Never raises."""
        return None

    def left_by_teardown(self, stack: Stack) -> Sequence[str]:
        """What a cluster that has torn itself down still takes, until it is destroyed."""
        return ["its state volume"]

    def reserved_until(self, site: Site, reservation: str) -> float:
        """When a reservation in a cluster's `charges` ends."""
        raise TpiError("This provider has no reservations.")

    def free_places(self, site: Site, reservation: str, since: float, until: float) -> float | None:
        """How many of its places were unused, on average, if that is known."""
        return None
