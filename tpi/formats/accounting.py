"""The requests about Slurm's accounting: how it is doing, and what it says of a planned change."""

from typing import Literal, NotRequired, TypedDict

from tpi.formats.descriptor import Scheduling
from tpi.formats.wire import Empty, Verb


class AccountingStatus(TypedDict):
    problem: str | None  # Why it does not answer.
    last_dump: str | None
    overdue: bool  # The daily dump.


# Any user may ask.
STATUS = Verb("accounting-status", Empty, AccountingStatus)


class GroupShape(TypedDict):
    """A node group. The amounts are those of each node, or None where only making one would tell."""

    nodes: int
    gpus: int
    gpu_model: str | None
    cpus: int | None
    memory_mb: int | None


class Rules(TypedDict):
    """What decides whether a cluster takes a job."""

    groups: dict[str, GroupShape]
    scheduling: Scheduling


class Subject(TypedDict):
    """Some of the jobs: those that ran on certain nodes, or those of a user or a team."""

    kind: Literal["cluster", "group", "leaving", "team", "user"]
    name: str  # For nodes that leave, that of their group.
    nodes: NotRequired[list[str]]  # For the first three kinds.


class Waits(TypedDict):
    """The seconds from when a job was free to start until it did."""

    median: int
    p95: int
    longest: int


class Usage(Subject):
    unit: Literal["GPU", "core"]  # Cores, where the nodes have no GPU.
    hours: float  # Of that unit.
    share: float  # From 0 to 1: of what the nodes could have done, or of what everyone used.
    peak: int  # The most that were in use at once.
    capacity: int | None  # Of nodes.
    jobs: int  # That started.
    waits: Waits | None


class Refusal(TypedDict):
    """The jobs that a change would have refused, or stopped early, for one reason."""

    effect: Literal["refused", "stopped"]
    reason: str
    jobs: int
    users: list[str]
    latest: list[str]  # The ids of a few.


class EvidenceRequest(TypedDict):
    days: int
    before: Rules
    after: Rules
    subjects: list[Subject]


class Evidence(TypedDict):
    """It has no job's name, command, folder or comment."""

    seconds: int  # How far back it looks, which is less than was asked if the accounting is younger.
    jobs: int
    waiting: int  # Those that have yet to start.
    usage: list[Usage]
    refusals: list[Refusal]


# To root.
EVIDENCE = Verb("evidence", EvidenceRequest, Evidence)
