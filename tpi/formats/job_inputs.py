"""What a job takes from other jobs: its `inputs`, and the files of the job that it resumes."""

from typing import NotRequired, TypedDict

from tpi.formats.job_record import Settings
from tpi.formats.job_status import SweepMember
from tpi.formats.wire import Verb


class _InputSettings(TypedDict):
    outputs: list[str]
    inputs: NotRequired[dict[str, str]]


class WithInputs(TypedDict):
    """The part of `job.json` that says where its files come from."""

    spec: _InputSettings
    rerun_of: str | None
    sources: NotRequired[dict[str, list[str]]]
    resumes: NotRequired[str]


class SourcesRequest(TypedDict):
    """As in the push that follows."""

    id: str
    spec: Settings
    members: list[SweepMember]
    rerun_of: str | None
    resume: bool


class Order(TypedDict):
    """What the jobs of that push are to take. The client passes it on in the push's request."""

    sources: dict[str, list[str]]  # As in their records.
    resumed: dict[str, str]  # By the new job.
    awaited: list[str]  # The sources that have yet to end.


class SourcesReply(TypedDict):
    order: Order
    warnings: list[str]


# Asked before such a push. A cluster that does not know it would pass over `inputs` and the order.
CHECK_SOURCES = Verb("check-sources", SourcesRequest, SourcesReply)
