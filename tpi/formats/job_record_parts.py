"""Parts of `job.json`, for `Record.read`. `job_record.JobRecord` is the whole.

A job's owner, or the job itself, can edit that file. A reader checks only the keys that it needs, so that an odd value
in another key does not keep the job's outputs, logs or source from being saved, served or archived.
"""

from typing import NotRequired, TypedDict

from tpi.formats.archive import Labels
from tpi.formats.job_record import Origin, RetrySettings, Volume


class ForStatus(TypedDict):
    spec: RetrySettings
    teardown: bool


class Created(TypedDict):
    created: float


class WithOrigin(TypedDict):
    origin: NotRequired[Origin]


class WithLabels(TypedDict):
    spec: Labels


class _Tags(TypedDict):
    tags: list[str]


class WithTags(TypedDict):
    spec: _Tags


class _Nodes(TypedDict):
    nodes: list[int]


class WithNodes(TypedDict):
    plan: _Nodes


class _Outputs(TypedDict):
    outputs: list[str]


class WithOutputs(TypedDict):
    spec: _Outputs


class _Volumes(TypedDict):
    volumes: list[Volume]


class WithVolumes(TypedDict):
    plan: _Volumes


class SentCredentials(TypedDict):
    credential_files: NotRequired[list[str]]


class _CredentialSettings(TypedDict, total=False):
    secrets: list[str]
    credential_files: list[str]


class Credentials(SentCredentials):
    """All that it takes to tell which of a job's files hold credentials."""

    spec: _CredentialSettings
