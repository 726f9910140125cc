"""What AWS has said that a cluster's machines cost."""

from typing import NamedTuple

from tpi.formats.prices import QuotedPrices, StoredQuote
from tpi.spec.cluster import ClusterSpec
from tpi.spec.providers import ec2


class Market(NamedTuple):
    """All that a worker's price depends on."""

    region: str
    ec2_type: str
    spot: bool
    zone: str = ""  # If the stack names one.


def market_of(spec: ClusterSpec) -> Market:
    assert spec.aws
    return Market(spec.aws.region, ec2.type_of(spec.instance_type), spec.aws.is_spot, spec.aws.zone or "")


class Quote(NamedTuple):
    """Dollars an hour. Each is None where AWS was not asked, or gave no answer."""

    market: Market
    on_demand: float | None = None
    spot: float | None = None
    jumphost: float | None = None

    @classmethod
    def from_json(cls, data: StoredQuote) -> "Quote":
        market, prices = Market(data["region"], data["ec2_type"], data["spot"], data["zone"]), data["prices"]
        return cls(market, prices.get("on_demand"), prices.get("spot"), prices.get("jumphost"))

    def to_json(self) -> StoredQuote:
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
