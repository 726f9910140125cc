"""Finding the jobs of clusters that are stopped or gone, in the buckets that they were archived to."""

import concurrent.futures
import json
import logging
import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, NotRequired, TypedDict, TypeVar

from tpi import __version__, providers
from tpi.clusters import known, pending_teardowns
from tpi.errors import NotYours, TpiError
from tpi.formats import parsing
from tpi.formats.archive import FORMAT, ArchivedTeardown, ExtraFilesNote
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_status import Job, salvage, without_record
from tpi.formats.parsing import Damaged
from tpi.formats.storage_descriptor import Mount, Storage
from tpi.formats.usage import Reading
from tpi.remote import keys, ssh
from tpi.workspace.folder import Workspace

if TYPE_CHECKING:  # It loads boto3.
    from tpi.remote.s3 import Connection

log = logging.getLogger(__name__)

T = TypeVar("T")


class _Header(TypedDict):
    format: int


class UncheckedIndex(TypedDict):
    """A ClusterIndex whose parts are yet to be checked, each by itself, so that one odd part hides no other."""

    descriptor: object
    jobs: list[object]
    usage: NotRequired[object]
    homes: NotRequired[object]
    teardown: NotRequired[object]


class ArchivedCluster(NamedTuple):
    """What one cluster has put in an archive."""

    cluster: Descriptor
    jobs: list[Job]
    usage: Reading | None  # None if it is damaged.
    homes: dict[str, ExtraFilesNote]  # By user.
    teardown: ArchivedTeardown  # Empty unless one was the last to fill the archive.

    def is_torn_down_for(self, job: str) -> bool:
        """Whether this job, or its sweep, ordered the teardown."""
        sweeps = [each["sweep"]["id"] for each in self.members(job) if each["sweep"]]
        return not {job, *sweeps}.isdisjoint(self.teardown.get("for", ()))

    def user(self) -> str | None:
        """This person's name on the cluster, or None if they had no account."""
        try:
            return keys.as_person(self.cluster).user
        except TpiError:
            return None

    def listing(self, everyone: bool) -> list[Job]:
        """The jobs as the cluster would list them: other people's without what is private."""
        me = self.user()
        return [job if job["user"] == me else _public_part(job) for job in self.jobs if everyone or job["user"] == me]

    def members(self, job_or_sweep: str) -> list[Job]:
        """The job or the sweep's jobs: this person's, or else anyone's."""
        found = [job for job in self.jobs if job_or_sweep in (job["id"], job["sweep"] and job["sweep"]["id"])]
        return [job for job in found if job["user"] == self.user()] or found


def _public_part(job: Job) -> Job:
    return {
        **without_record(job["id"], job["user"], job["status"]),
        "cluster": job["cluster"],
        "slurm_id": job["slurm_id"],
        "queue_position": job["queue_position"],
        "node": job["node"],
        "created": job["created"],
        "started": job["started"],
        "ended": job["ended"],
    }


def connect(archive: Mount) -> "Connection":
    return providers.backing_of(Storage.from_json(archive)).connection()


def read(connection: "Connection", shape: type[T], key: str) -> T | None:
    """One of the archive's indexes, or None if it has no such key."""
    with connection.explained():
        try:
            content = connection.client.get_object(Bucket=connection.bucket, Key=key)["Body"].read()
        except connection.client.exceptions.NoSuchKey:
            return None
    header = parsing.loads(_Header, content, key)
    if header["format"] > FORMAT:
        raise TpiError(f"{key} was archived by a later tpi than {__version__}. Install that.")
    return parsing.checked(shape, header, key)


def read_cluster(connection: "Connection", uuid: str) -> ArchivedCluster | None:
    """What is sound of a cluster's index, or None if the archive has none."""
    key = f"clusters/{uuid}.json"
    if not (found := read(connection, UncheckedIndex, key)):
        return None
    jobs = []
    for job in found["jobs"]:
        try:
            jobs.append(salvage(job, f"A job in {key}"))
        except Damaged as error:
            log.warning("%s", error)
    homes = _if_sound(dict[str, object], found.get("homes", {}), f"The homes in {key}") or {}
    return ArchivedCluster(
        Descriptor.from_json(found["descriptor"]),
        jobs,
        _if_sound(Reading, found.get("usage"), f"The usage in {key}"),
        {user: note for user in homes if (note := _if_sound(ExtraFilesNote, homes[user], f"A home in {key}"))},
        _if_sound(ArchivedTeardown, found.get("teardown") or {}, f"The teardown in {key}") or {},
    )


def _if_sound(shape: type[T], value: object, source: str) -> T | None:
    try:
        return parsing.checked(shape, value, source)
    except Damaged as error:
        log.warning("%s", error)
        return None


def archive_of(cluster: Descriptor) -> ArchivedCluster:
    if not cluster.archive or not (found := read_cluster(connect(cluster.archive), cluster.uuid)):
        raise TpiError(f"No archive has the jobs of '{cluster.id}'. `tpi cluster start {cluster.id}` gets at them.")
    return found


def _clusters_in(
    archive: Mount, only: str | None, skipped: Collection[str], errors: list[str]
) -> list[ArchivedCluster]:
    connection = connect(archive)

    def read_one(uuid: str) -> ArchivedCluster | None:
        try:
            return read_cluster(connection, uuid)
        except TpiError as error:
            errors.append(f"Part of the archive '{archive['id']}' cannot be read. {error}")
            return None

    with connection.explained():
        pages = connection.client.get_paginator("list_objects_v2").paginate(
            Bucket=connection.bucket, Prefix=f"clusters/{only or ''}"
        )
        uuids = [
            each["Key"].removeprefix("clusters/").removesuffix(".json")
            for page in pages
            for each in page.get("Contents", ())
        ]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        found = list(pool.map(read_one, [uuid for uuid in uuids if uuid not in skipped]))
    # The bucket may be reached in another way by now than the cluster knew.
    return [each._replace(cluster=replace(each.cluster, archive=archive)) for each in found if each]


def archived_clusters(
    workspace: Workspace, errors: list[str], only: str | None = None, skipped: Collection[str] = ()
) -> Iterator[ArchivedCluster]:
    """What each cluster has archived, or `only` that of this UUID. An archive that cannot be read adds to `errors`."""
    for archive in known.archives(workspace):
        try:
            for found in _clusters_in(Storage.from_json(archive).as_mount(read_only=False), only, skipped, errors):
                if found.teardown and known.by_uuid(found.cluster.uuid):
                    pending_teardowns.watch(found.cluster, workspace)
                yield found
        except TpiError as error:
            errors.append(f"The archive '{archive['id']}' cannot be read. {error}")


def find(workspace: Workspace, job: str, errors: list[str], only: str | None = None) -> Descriptor | None:
    """The descriptor of the cluster that archived a job, marked so that `client.route_to` leads into the archive."""
    for found in archived_clusters(workspace, errors, only):
        if members := found.members(job):
            owner, cluster = members[0]["user"], found.cluster
            account = cluster.users.get(found.user() or "")
            if owner != found.user() and not (keys.is_admin(cluster) or (account and account["sudo"])):
                raise NotYours(f"Job {job} is {owner}'s. Only they or an admin can see into it.")
            return replace(cluster, site={**cluster.site, "archived_for": owner})
    return None


class Route(ssh.Route):
    """Requests go to a process on this machine, which answers them from the archive as the cluster would have."""

    def __init__(self, cluster: Descriptor) -> None:
        self.cluster, self.user = cluster, cluster.site["archived_for"]

    def command(self, node: str, *remote: str, options: tuple[str, ...] = ()) -> list[str]:
        verb, place = "".join(remote).rpartition(" ")[2], [self.cluster.archive, self.cluster.uuid, self.user]
        return [sys.executable, "-P", "-m", "tpi.jobs.archive_server", verb, json.dumps(place)]

    def is_shared(self) -> bool:
        return False

    def stop_sharing(self) -> None:
        pass

    def name_of(self, node: str) -> str:
        return f"the archive of '{self.cluster.id}'"

    def advice(self) -> str:
        return "Check its bucket's server, and try again."

    def failure(self, node: str, stderr: str) -> TpiError:
        return TpiError(f"Reading the archive of '{self.cluster.id}' failed. {stderr.strip()[-300:]}")
