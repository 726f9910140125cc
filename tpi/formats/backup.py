"""Backups: what is in the bucket, how they stand on the cluster, and the requests that make and restore them.

docs/architecture.md has the bucket's layout. A path is from the top of the state volume unless its comment differs.
"""

from typing import Literal, NotRequired, TypedDict

from tpi.formats.job_record import AttemptSummary
from tpi.formats.job_status import RestoredJob
from tpi.formats.wire import Empty, Verb

FORMAT = 1

FOLDER = "backups"  # In the bucket. Each cluster has a folder in it, named by its UUID.
INDEX, PASSWORD, REPOSITORY = "index.json", "password", "restic"
JOB_NOTES = "backup/jobs.json"  # In each snapshot: a `JobNote` for each job, by its id.

# What a restore does about a file that is on the cluster already, and differs.
REFUSE, OVERWRITE, SKIP = "refuse", "overwrite", "skip"


class UserBackup(TypedDict):
    """One person's part of a backup."""

    uid: int
    snapshot: str  # restic's short id.
    size: int
    room: int  # The bytes that it takes on a disk.
    added: int  # The bytes that the bucket did not have yet.
    jobs: int
    left_out: list[str]  # The first few credentials, from the top of the home.


class Backup(TypedDict):
    id: str
    time: float
    users: dict[str, UserBackup]
    troubles: dict[str, str]  # For each user of whom some or all is lacking, why.


class BackupIndex(TypedDict):
    """`INDEX`. A backup exists once it is listed here."""

    format: int
    cluster: str
    provider: str
    backups: list[Backup]  # Oldest first.


class JobNote(TypedDict):
    """How a job stood when it was backed up, which only that cluster's Slurm knew."""

    status: str
    attempt: AttemptSummary  # Its last.
    withheld: list[str]  # The credentials of its snapshot, which stayed behind.


class BackupStatus(TypedDict):
    """`layout.BACKUP_STATUS`. Any user may read it, so it names no file."""

    format: int
    bucket: str  # Its UUID.
    last: float | None  # When the latest backup was made.
    began: float | None  # When the latest try began.
    running: bool
    error: str | None  # Of the latest try that has ended.


class BackupSummary(TypedDict):
    """As `tpi cluster info` shows it."""

    last: str | None
    running: bool
    error: str | None
    overdue: bool


class Source(TypedDict):
    """The backup that is being restored."""

    cluster: str
    uuid: str  # That cluster's.
    time: str
    backup: str


class BackupRequest(TypedDict):
    id: str  # The client makes it, so that asking twice starts one.
    task: Literal["backup"]
    verify_all: bool


class RestoreRequest(TypedDict):
    id: str
    task: Literal["restore"]
    source: Source
    password: str
    users: dict[str, UserBackup]
    on_conflict: str  # REFUSE, OVERWRITE or SKIP.
    dry_run: bool


BACKUP_START = Verb("backup-start", BackupRequest, Empty)
RESTORE_START = Verb("backup-start", RestoreRequest, Empty)


class UserRestore(TypedDict):
    """What a restore did for one person, or would do."""

    size: int
    jobs: int
    differing: list[str]  # What the cluster has another version of.
    in_the_way: list[str]  # What appeared meanwhile, and stayed.
    damaged: list[str]  # The ids of jobs whose records cannot be read.
    error: str | None


class ProgressRequest(TypedDict):
    id: str
    heard: int  # How many lines of `said` the client has. The reply waits for more.


class Progress(TypedDict):
    """Of a backup or a restore that runs. At its end it has `failure`, or its subclass's `result`."""

    said: list[str]
    failure: NotRequired[str]


class BackupProgress(Progress, total=False):
    result: Backup


class RestoreProgress(Progress, total=False):
    result: dict[str, UserRestore]


BACKUP_PROGRESS = Verb("backup-progress", ProgressRequest, BackupProgress)
RESTORE_PROGRESS = Verb("backup-progress", ProgressRequest, RestoreProgress)

# Root has each user's own process look at their files. These are what it prints.


class Survey(TypedDict):
    """From `backup-survey`: what goes into a backup."""

    paths: list[str]
    left_out: dict[str, str]  # For each path below those, its kind.
    size: int
    room: int
    jobs: dict[str, JobNote]


class Comparison(TypedDict):
    """From `backup-compare`: the topmost paths of a backup that the cluster lacks, with the room that each takes."""

    new: dict[str, int]
    stale: dict[str, int]  # The cluster has another version, which is nobody's work.
    differs: dict[str, int]  # The cluster has another version, which someone made.


class Adoption(TypedDict):
    """From `backup-adopt`: the jobs whose records are now this cluster's."""

    jobs: dict[str, RestoredJob]
    damaged: list[str]
