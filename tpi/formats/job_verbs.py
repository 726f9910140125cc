"""The requests about jobs that a client makes of `tpi-node`. An `id` is a job's, or where it makes sense a sweep's."""

from typing import NotRequired, TypedDict

from tpi.formats.installed import Versions
from tpi.formats.job_files import Area, CredentialFile, Listing
from tpi.formats.job_inputs import Order
from tpi.formats.job_monitoring import Event, Worker, WorkerHistory
from tpi.formats.job_record import Needs, Origin, Placement, Settings, SettingsChanges, Upload
from tpi.formats.job_status import Job, JobOrSweep, SweepMember
from tpi.formats.scalars import Scalars
from tpi.formats.wire import Empty, Verb


class JobRequest(TypedDict):
    id: str


class JobReply(TypedDict):
    job: JobOrSweep


class Chunk(TypedDict, total=False):
    """Comes with a piece of a file."""

    more: bool


class PushRequest(JobRequest):
    spec: Settings
    needs: Needs
    secrets: dict[str, str]
    members: NotRequired[list[SweepMember]]
    teardown: NotRequired[bool]
    fresh: NotRequired[bool]
    rerun_of: NotRequired[str | None]
    order: NotRequired[Order]
    credential_files: NotRequired[dict[str, CredentialFile]]  # Of a rerun.


class PushAccepted(Placement):
    guards_secrets: NotRequired[bool]  # It masks secrets, and keeps no credential files.
    expands_env: NotRequired[bool]  # It fills in the references among a job's variables.


class ManifestPart(TypedDict, total=False):
    """Comes with lines of the manifest, and with no bytes ends it."""

    mtimes: list[int]  # With the first part, for all lines: apart from them, so that an earlier release passes over it.
    credential_files: dict[str, CredentialFile]  # With the end.
    origin: Origin  # With the end.


class Wanted(Upload, total=False):
    """What the node lacks. Its bytes have a bit for each line of the manifest."""

    batches: bool  # It takes `sizes`.
    begun: list[tuple[int, int]]  # The lines of which it has a part, each with the size of that.


class Contents(Chunk, total=False):
    """Comes with the next files that are wanted, or with a piece of the next."""

    sizes: list[int]  # Of several whole files.
    offset: int  # That the client has gone on from what was `begun`.


class PushResult(TypedDict, total=False):
    """Has one of its keys."""

    upload: Upload  # The job is queued.
    changed: list[int]  # These lines of the manifest did not match what was sent, so nothing is queued.


# The client sends the request and then ManifestParts. The node replies with PushAccepted, and then Wanted.
# The client sends those files as Contents, and gets a PushResult.
# A rerun has only the request, PushAccepted and PushResult.
PUSH = Verb("push", PushRequest, PushAccepted)


class InfoRequest(JobRequest, total=False):
    cost: bool
    written: bool


INFO = Verb("info", InfoRequest, JobReply)


class ListRequest(TypedDict, total=False):
    everyone: bool
    plain: bool  # With the jobs of sbatch, srun and salloc.


class ListReply(TypedDict):
    jobs: list[Job]


LIST = Verb("list", ListRequest, ListReply)


class CancelRequest(JobRequest):
    grace: float
    reason: NotRequired[str | None]
    teardown: NotRequired[bool]


class CancelReply(JobReply, total=False):
    already_ended: bool


CANCEL = Verb("cancel", CancelRequest, CancelReply)


class DeleteReply(JobReply, total=False):
    warnings: list[str]


DELETE = Verb("delete", JobRequest, DeleteReply)


class EditRequest(JobRequest):
    changes: SettingsChanges


EDIT = Verb("edit", EditRequest, JobReply)


class SettingsRequest(JobRequest, total=False):
    for_rerun: bool


class SettingsReply(TypedDict):
    spec: Settings
    versions: NotRequired[Versions | None]  # Of a job that has run.
    # For a rerun:
    credential_files: NotRequired[list[str]]
    has_copies: NotRequired[bool]  # An earlier release has kept those files in the snapshot.


SETTINGS = Verb("settings", SettingsRequest, SettingsReply)


class FollowRequest(JobRequest):
    log: bool
    follow: bool
    tail: NotRequired[int | None]
    tail_bytes: NotRequired[int | None]
    worker: NotRequired[int | None]
    attempt: NotRequired[int | None]
    offsets: NotRequired[dict[str, int] | None]  # To go on after a dropped connection.


class FollowReply(TypedDict, total=False):
    """Has either `offsets`, with the bytes of a log up to there, or `job` and `last`."""

    offsets: dict[str, int]  # By ATTEMPT/RANK.
    job: JobOrSweep
    last: bool  # Until this is true, more replies follow.


FOLLOW = Verb("follow", FollowRequest, FollowReply)


class ListingRequest(JobRequest):
    paths: list[str]  # Files, folders or wildcards. With none, all are listed.
    all: NotRequired[bool]


class ListingReply(Listing):
    job: Job


OUTPUTS = Verb("outputs", ListingRequest, ListingReply)
SOURCE = Verb("source", ListingRequest, ListingReply)


class FetchRequest(JobRequest):
    area: Area
    files: list[tuple[str | int, int, int]]  # Where each is, the offset to begin at, and its size.


# Each file is Chunks, up to one with no bytes.
FETCH = Verb("fetch", FetchRequest, Chunk)


class EventsReply(TypedDict):
    job: Job
    events: list[Event]  # Oldest first.


EVENTS = Verb("events", JobRequest, EventsReply)


class WorkersReply(TypedDict):
    job: Job
    workers: list[Worker]  # Of its latest attempt that had any.


WORKERS = Verb("workers", JobRequest, WorkersReply)


class MetricsRequest(JobRequest, total=False):
    worker: int | None
    attempt: int | None
    since: str | None
    points: int | None  # The most for each worker, into which its samples are merged.
    scalars: bool


class MetricsReply(Scalars):
    job: Job
    attempt: int
    workers: list[WorkerHistory]


METRICS = Verb("metrics", MetricsRequest, MetricsReply)


class Replica(TypedDict):
    worker: int
    node: str
    shift: int  # What it adds to each of the job's ports.


class ReplicasReply(TypedDict):
    replicas: list[Replica]
    job: Job


REPLICAS = Verb("replicas", JobRequest, ReplicasReply)


class ConnectRequest(TypedDict):
    node: str
    port: int
    slurm_id: str | None


# Asked on a worker. After the reply, messages carry bytes both ways, and one with none ends its direction.
CONNECT = Verb("connect", ConnectRequest, Empty)


class CollectRequest(TypedDict, total=False):
    older_than: float


class CollectReply(TypedDict):
    freed: int


COLLECT = Verb("collect", CollectRequest, CollectReply)


class DescriptorReply(TypedDict):
    descriptor: object  # For `Descriptor.from_json`.


DESCRIPTOR = Verb("descriptor", Empty, DescriptorReply)


class TagsReply(TypedDict):
    tags: dict[str, list[str]]  # By job.


class AdvanceReply(TypedDict):
    queued: list[str]  # Slurm's ids of the attempts that this queued.


# Root asks these as each user.
TAGS = Verb("tags", Empty, TagsReply)
ADVANCE = Verb("advance", Empty, AdvanceReply)
UPKEEP = Verb("upkeep", Empty, Empty)  # Of their folders on a node's own disk.
TIDY = Verb("tidy", Empty, Empty)  # The same on a full disk, where all goes that is not in use.
