"""A plan as `tpi plan --json` prints it. Programs read this format: see docs/review.md."""

from typing import Final, Literal, TypedDict

from tpi.formats.accounting import Evidence
from tpi.providers.pricing import PriceJson

FORMAT = 1

Status = Literal["UNCHANGED", "CHANGED", "REFUSED"]
UNCHANGED: Final = "UNCHANGED"
CHANGED: Final = "CHANGED"
REFUSED: Final = "REFUSED"


class StackCost(TypedDict):
    """None on a side that lacks the stack, or where its file is wrong."""

    before: PriceJson | None
    after: PriceJson | None


class AffectedJob(TypedDict):
    id: str
    user: str
    nodes: list[str]
    effect: str


class ResourceChange(TypedDict):
    """A step of the engine. It names the properties that differ, and never has their values."""

    operation: str  # create, update, delete or replace.
    type: str
    name: str
    properties: list[str]


class Entry(TypedDict):
    """What a plan says of one stack. Each list of text has a sentence for each item."""

    id: str
    status: Status
    kind: str | None  # cluster, storage or network. None if no side's file can be read.
    change: Literal["none", "create", "update", "delete"]
    summary: str
    cost: StackCost
    refused: list[str]
    settings: list[str]
    effects: list[str]
    data_at_risk: list[str]
    jobs: list[AffectedJob]
    evidence: Evidence | None  # From the accounting, for a change to nodes, groups, limits or shares.
    access: list[str]
    drift: list[str]
    notes: list[str]
    unknown: list[str]  # What the plan could not find out.
    node_configuration: str  # A unified diff.
    resources: list[ResourceChange] | None  # None if the engine was not asked.


class TotalCost(TypedDict):
    per_hour: float
    per_month: float
    left_out: list[str]  # The stacks that have, in whole or in part, only a reference price, a price by use, or none.


class WorkspaceCost(TypedDict):
    before: TotalCost
    after: TotalCost


class Plan(TypedDict):
    format: int
    status: Status
    base: str | None  # The commit that it compares with.
    cost: WorkspaceCost
    policy: list[str]  # The rules that change.
    program: list[str]  # Changes to the files that every stack's update runs.
    refused: list[str]  # Reasons that are not about one stack.
    unknown: list[str]
    stacks: list[Entry]  # Those that are unchanged are left out, unless they were named or have something unknown.
