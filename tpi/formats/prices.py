"""What a cluster's descriptor says of money. All amounts are dollars."""

from typing import NotRequired, TypedDict


class NodePrices(TypedDict, total=False):
    """For an hour of a node that is on. A price that is unknown is None, or left out."""

    worker: float | None
    jumphost: float | None


class QuotedPrices(TypedDict, total=False):
    on_demand: float
    spot: float
    jumphost: float


class StoredQuote(TypedDict):
    """What the cloud said that an hour of these machines costs."""

    region: str
    ec2_type: str
    spot: bool
    zone: str
    prices: QuotedPrices


class StorageRate(TypedDict, total=False):
    """Storage bills by the hour, or for what it holds. Its size is then found in a bucket or at a path."""

    per_hour: float
    per_tb_month: float
    bucket: str
    region: str
    path: str


class SpotMarket(TypedDict):
    type: str
    zone: str


class Reservation(TypedDict):
    id: str
    prepaid: bool
    per_hour: NotRequired[float]


class Charges(TypedDict, total=False):
    """What the login node meters besides its nodes' time."""

    disks: float  # For an hour of the nodes' disks and the public address.
    state: StorageRate  # Of the state volume.
    storage: dict[str, StorageRate]  # What counts against the budget, by UUID.
    spot: SpotMarket
    reservation: Reservation
