"""The numbers that a job logs, such as its loss, as clients get them. See docs/monitoring.md.

A value is None where the job logged NaN or an infinity, which JSON does not have.
"""

from typing import Literal, TypedDict

from tpi.formats.parsing import Finite
from tpi.formats.wire import Verb

Axis = Literal["step", "epoch", "index"]  # The last numbers the values from 0, for want of steps that rise.


class ScalarSummary(TypedDict):
    name: str
    axis: Axis
    step: float  # Of the last value.
    last: Finite | None
    min: Finite | None  # Of all the finite values that were logged.
    max: Finite | None


class Scalar(ScalarSummary):
    """A curve. A long one has the lowest and the highest value of each stretch, and all of its latest."""

    file: str | None  # That has the last value, or None for the job's log.
    steps: list[float]
    values: list[Finite | None]


class Scalars(TypedDict, total=False):
    """Part of the reply about a job's metrics, and of its index in an archive. An earlier release has none of it."""

    scalars: list[Scalar]
    unread: int  # The bytes that there was no time for. The next request goes on with them.
    warnings: list[str]


class Score(ScalarSummary):
    """The scalar by which a list of jobs is sorted."""

    better: Literal["low", "high"]
    by: Literal["last", "best"]
    best: Finite | None


class SummariesRequest(TypedDict):
    id: str  # Any of `ids`, by which the cluster and the owner are found.
    ids: list[str]
    like: str  # Only the scalars that this name could mean. If it is empty, all.


class SummariesReply(TypedDict):
    summaries: dict[str, list[ScalarSummary]]  # By job. One that is not on this cluster is left out.
    names: list[str]  # Of all these jobs' scalars.
    unread: list[str]  # The jobs that there was no time for. The next request goes on with them.
    warnings: list[str]


SUMMARIES = Verb("scalars", SummariesRequest, SummariesReply)
