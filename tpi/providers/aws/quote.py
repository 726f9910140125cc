"""What AWS has said that a cluster's machines cost."""

from collections.abc import Mapping
from typing import NamedTuple, cast

from tpi.formats.descriptor import FIRST_GROUP
from tpi.formats.prices import GroupQuote, QuotedPrices, StoredQuote
from tpi.spec.cluster import ClusterSpec, NodeGroup
from tpi.spec.providers import ec2
from tpi.spec.providers.aws import AwsGroup


class Market(NamedTuple):
    """All that a worker's price depends on."""

    region: str
    ec2_type: str
    spot: bool
    zone: str = ""  # If the stack names one.


def bought(group: NodeGroup) -> AwsGroup:
    """How the workers of an `aws` cluster's group are bought."""
    assert isinstance(group.table, AwsGroup)
    return group.table


def market_of(spec: ClusterSpec, group: NodeGroup) -> Market:
    assert spec.aws
    return Market(spec.aws.region, ec2.type_of(group.instance_type), bought(group).is_spot, spec.aws.zone or "")


class Quote(NamedTuple):
    """Dollars an hour. Each is None where AWS was not asked, or gave no answer."""

    market: Market
    on_demand: float | None = None
    spot: float | None = None
    jumphost: float | None = None

    @classmethod
    def from_json(cls, data: GroupQuote) -> "Quote":
        market, prices = Market(data["region"], data["ec2_type"], data["spot"], data["zone"]), data["prices"]
        return cls(market, prices.get("on_demand"), prices.get("spot"), prices.get("jumphost"))

    def to_json(self) -> GroupQuote:
        prices = QuotedPrices()
        if self.on_demand is not None:
            prices["on_demand"] = self.on_demand
        if self.spot is not None:
            prices["spot"] = self.spot
        if self.jumphost is not None:
            prices["jumphost"] = self.jumphost
        region, ec2_type, spot, zone = self.market
        return {"region": region, "ec2_type": ec2_type, "spot": spot, "zone": zone, "prices": prices}

    @property
    def is_answered(self) -> bool:
        """Whether AWS gave a worker's price."""
        return bool(self.spot or self.on_demand)

    @property
    def worker(self) -> float | None:
        """Spot never costs more than on demand, so that stands in for it."""
        return self.spot or self.on_demand or ec2.price(self.market.ec2_type)


def joined(quotes: Mapping[str, GroupQuote]) -> StoredQuote:
    """A cluster's quote, from those of its groups."""
    stored = cast(StoredQuote, quotes[FIRST_GROUP].copy())
    if others := {name: quote for name, quote in quotes.items() if name != FIRST_GROUP}:
        stored["groups"] = others
    return stored


def by_group(stored: StoredQuote | None) -> dict[str, Quote]:
    quotes = {FIRST_GROUP: stored, **stored.get("groups", {})} if stored else {}
    return {name: Quote.from_json(quote) for name, quote in quotes.items()}


def matching(spec: ClusterSpec, group: NodeGroup, stored: StoredQuote | None) -> Quote | None:
    """The group's quote, if it is for the machines that the group has now."""
    quote = by_group(stored).get(group.name)
    return quote if quote and quote.market == market_of(spec, group) else None
