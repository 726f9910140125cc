"""What AWS has said that a cluster's machines cost."""

from typing import Any, NamedTuple

from tpi.spec.providers import ec2


class Market(NamedTuple):
    """All that a worker's price depends on."""

    region: str
    ec2_type: str
    spot: bool
    zone: str = ""  # If the stack names one.


class Quote(NamedTuple):
    """Dollars an hour. Each is None where AWS was not asked, or gave no answer."""

    market: Market
    on_demand: float | None = None
    spot: float | None = None
    jumphost: float | None = None

    @classmethod
    def from_json(cls, data: dict[str, Any] | None) -> "Quote | None":
        if not data:
            return None
        return cls(Market(*(data[key] for key in Market._fields)), *(data["prices"].get(k) for k in cls._fields[1:]))

    def to_json(self) -> dict[str, Any]:
        prices = {key: price for key, price in zip(self._fields[1:], self[1:], strict=True) if price is not None}
        return self.market._asdict() | {"prices": prices}

    @property
    def worker(self) -> float | None:
        """Spot never costs more than on demand, so that stands in for it."""
        return self.spot or self.on_demand or ec2.price(self.market.ec2_type)
