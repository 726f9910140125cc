"""Finding the jobs of clusters that are stopped or gone, in the buckets that they were archived to."""

import contextlib
import json
import sys
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from tpi import __version__, providers
from tpi.clusters import known, pending_teardowns
from tpi.errors import NotYours, TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.storage_descriptor import Storage
from tpi.node.daemon.archive import FORMAT
from tpi.node.jobs.status import UNKNOWN_JOB
from tpi.remote import keys, ssh
from tpi.remote.s3 import Connection
from tpi.workspace.folder import Workspace

_PUBLIC = ("id", "status", "cluster", "user", "slurm_id", "queue_position", "node", "created", "started", "ended")


class Shelf(NamedTuple):
    """What one cluster has put in an archive."""

    cluster: Descriptor
    jobs: list[dict[str, Any]]
    usage: dict[str, Any]
    homes: dict[str, dict[str, Any]]  # By user.
    teardown: dict[str, Any]  # Empty unless that was the last to fill it. `for` has the jobs that ordered it.

    def is_torn_down_for(self, job: str) -> bool:
        """`job` may be one of a sweep that ordered it."""
        sweeps = [each["sweep"]["id"] for each in self.members(job) if each["sweep"]]
        return not {job, *sweeps}.isdisjoint(self.teardown.get("for", ()))

    def user(self) -> str | None:
        with contextlib.suppress(TpiError):
            return keys.as_person(self.cluster).user
        return None

    def listing(self, everyone: bool) -> list[dict[str, Any]]:
        """As the cluster would list them: other people's without what is private."""
        me = self.user()
        return [
            job if job["user"] == me else UNKNOWN_JOB | {key: job[key] for key in _PUBLIC}
            for job in self.jobs
            if everyone or job["user"] == me
        ]

    def members(self, job_or_sweep: str) -> list[dict[str, Any]]:
        found = [job for job in self.jobs if job_or_sweep in (job["id"], (job["sweep"] or {}).get("id"))]
        return [job for job in found if job["user"] == self.user()] or found


def connect(archive: dict[str, Any]) -> Connection:
    return providers.backing_of(Storage.from_json(archive)).connection()


def read(connection: Connection, key: str) -> dict[str, Any] | None:
    with connection.explained(), contextlib.suppress(connection.client.exceptions.NoSuchKey):
        found = dict(json.load(connection.client.get_object(Bucket=connection.bucket, Key=key)["Body"]))
        if found["format"] > FORMAT:
            raise TpiError(f"{key} was archived by a later tpi than {__version__}. Install that.")
        return found
    return None


def shelf(connection: Connection, uuid: str) -> Shelf | None:
    if not (found := read(connection, f"clusters/{uuid}.json")):
        return None
    cluster = Descriptor.from_json(found["descriptor"])
    return Shelf(cluster, found["jobs"], found["usage"], found.get("homes", {}), found.get("teardown") or {})


def shelf_of(cluster: Descriptor) -> Shelf:
    if not cluster.archive or not (found := shelf(connect(cluster.archive), cluster.uuid)):
        raise TpiError(f"No archive has the jobs of '{cluster.id}'. `tpi cluster start {cluster.id}` gets at them.")
    return found


def _shelves_in(archive: dict[str, Any], only: str | None, skipped: Collection[str]) -> list[Shelf]:
    connection = connect(archive)
    with connection.explained():
        pages = connection.client.get_paginator("list_objects_v2").paginate(
            Bucket=connection.bucket, Prefix=f"clusters/{only or ''}"
        )
        uuids = [each["Key"][9:].removesuffix(".json") for page in pages for each in page.get("Contents", ())]
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda uuid: shelf(connection, uuid), [uuid for uuid in uuids if uuid not in skipped]))
    # The bucket may be reached in another way by now than the cluster knew.
    return [each._replace(cluster=replace(each.cluster, archive=archive)) for each in found if each]


def shelves(
    workspace: Workspace, troubles: list[str], only: str | None = None, skipped: Collection[str] = ()
) -> Iterator[Shelf]:
    for archive in known.archives(workspace):
        try:
            for found in _shelves_in(archive, only, skipped):
                if found.teardown and known.by_uuid(found.cluster.uuid):
                    pending_teardowns.watch(found.cluster, workspace)
                yield found
        except TpiError as error:
            troubles.append(f"The archive '{archive['id']}' cannot be read. {error}")


def find(workspace: Workspace, job: str, troubles: list[str], only: str | None = None) -> Descriptor | None:
    """A descriptor that `route_to` leads into the archive."""
    for found in shelves(workspace, troubles, only):
        if members := found.members(job):
            owner, cluster = members[0]["user"], found.cluster
            if owner != found.user() and not (
                keys.is_admin(cluster) or cluster.users.get(found.user() or "", {}).get("sudo")
            ):
                raise NotYours(f"Job {job} is {owner}'s. Only they or an admin can see into it.")
            return replace(cluster, site=cluster.site | {"archived_for": owner})
    return None


class Route(ssh.Route):
    """Requests go to a process on this machine, which answers them from the archive as the cluster would have."""

    def __init__(self, cluster: Descriptor) -> None:
        self.cluster, self.user = cluster, cluster.site["archived_for"]

    def command(self, node: str, *remote: str, options: tuple[str, ...] = ()) -> list[str]:
        verb, place = "".join(remote).rpartition(" ")[2], [self.cluster.archive, self.cluster.uuid, self.user]
        return [sys.executable, "-P", "-m", "tpi.jobs.archive_server", verb, json.dumps(place)]

    def failure(self, node: str, stderr: str) -> TpiError:
        return TpiError(f"Reading the archive of '{self.cluster.id}' failed. {stderr.strip()[-300:]}")
