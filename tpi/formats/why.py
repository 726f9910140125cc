"""What `tpi job why --json` shows. docs/troubleshooting.md describes it for users."""

from typing import TypedDict, final

from tpi.formats.job_verbs import JobRequest
from tpi.formats.wire import Verb


class LogError(TypedDict):
    """The first real error in the logs of an attempt, or else the end of one."""

    kind: str  # A key of `tpi.node.why.error_kinds.KINDS`.
    message: str | None  # Its one line. None if the log has no error, and `lines` are its last.
    lines: list[str]
    certain: bool  # Or else the job wrote more after it, and may have got over it.
    attempt: int
    worker: int
    node: str | None
    rank: int | None
    source: str | None  # FILE:LINE, the innermost in the job's own code.
    same: int  # How many other ranks or workers have this error too.
    echoes: int  # How many only lost contact with another.


class Finding(TypedDict):
    kind: str  # For programs.
    text: str
    advice: str | None


class Phase(TypedDict):
    name: str  # A command, or one of `tpi.node.why.slowness`'s names.
    is_command: bool
    seconds: float
    before: float | None  # In the last good run.


class Change(TypedDict):
    name: str
    before: str | None  # None if it is new.
    after: str | None  # None if it has gone.


class ChangedFiles(TypedDict):
    count: int
    paths: dict[str, str]  # The first few, each with `added`, `removed` or `changed`.


class Comparison(TypedDict):
    """What differs from the project's last good run. None stands for what one of the two has not recorded."""

    job: str
    created: str | None
    commit: Change | None
    files: ChangedFiles | None
    settings: list[Change]
    packages: list[Change] | None
    cluster: list[Change] | None


@final
class Explanation(TypedDict):
    id: str
    status: str
    answer: str
    error: LogError | None
    findings: list[Finding]
    phases: list[Phase]
    comparison: Comparison | None
    notes: list[str]  # What could not be looked at.
    advice: list[str]


class Group(TypedDict):
    """The jobs of a sweep that have one cause."""

    status: str
    cause: str | None
    jobs: list[str]
    values: dict[str, str]  # The variables that all of these have, and not the whole sweep.


@final
class SweepExplanation(TypedDict):
    id: str
    status: str
    answer: str
    groups: list[Group]  # Failures first, and the largest first.
    example: Explanation  # Of the first job of the first group.


Why = Explanation | SweepExplanation  # `"groups" in found` tells them apart.


class WhyReply(TypedDict):
    why: Why


WHY = Verb("why", JobRequest, WhyReply)
