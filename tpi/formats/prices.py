"""What a cluster's descriptor says of money. All amounts are dollars."""

from typing import NotRequired, TypedDict


class NodePrices(TypedDict, total=False):
    """For an hour of a node that is on. A price that is unknown is None, or left out."""

    worker: float | None  # Of the first group.
    jumphost: float | None
    groups: dict[str, float | None]


class QuotedPrices(TypedDict, total=False):
    on_demand: float
    spot: float
    jumphost: float


class GroupQuote(TypedDict):
    """What the cloud said that an hour of these machines costs."""

    region: str
    ec2_type: str
    spot: bool
    zone: str
    prices: QuotedPrices


class StoredQuote(GroupQuote):
    """That of a cluster's first group, with those of its others."""

    groups: NotRequired[dict[str, GroupQuote]]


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


class GroupCharges(TypedDict, total=False):
    """What the cost of one group's workers depends on."""

    spot: SpotMarket
    reservation: Reservation


class Charges(GroupCharges, total=False):
    """What the login node meters besides its nodes' time. The keys of `GroupCharges` are the first group's."""

    disks: float  # For an hour of the nodes' disks and the public address.
    state: StorageRate  # Of the state volume.
    storage: dict[str, StorageRate]  # What counts against the budget, by UUID.
    groups: dict[str, GroupCharges]  # Of the others.
