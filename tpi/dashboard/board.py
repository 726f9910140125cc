"""The clusters and their jobs, which all pages share. Each cluster is asked by itself, so none holds up another."""

from functools import partial
from typing import NamedTuple

from tpi.clusters import known
from tpi.dashboard.feeds import Feed
from tpi.errors import TpiError
from tpi.formats import job_verbs
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_status import Job
from tpi.jobs import archives, index, overview
from tpi.remote import keys
from tpi.workspace.folder import Workspace


class Problem(NamedTuple):
    """Why some jobs may be missing from the board."""

    message: str
    is_stopped: bool = False  # It is only that a cluster is stopped.


class _Archived(NamedTuple):
    jobs: dict[str, list[Job]]  # By the cluster's UUID.
    errors: list[str]  # Why an archive cannot be read.


def _cached_clusters() -> list[Descriptor]:
    """Those that this person's keys open, or all if they open none."""
    held, clusters = keys.held(), known.cached(Workspace.current())
    return [cluster for cluster in clusters if keys.opens(held, cluster)] or clusters


def _read_archives() -> _Archived:
    """This also looks for new clusters."""
    workspace, archived = Workspace.current(), _Archived({}, [])
    known.refreshed(workspace)
    if known.archives(workspace):
        for kept in archives.archived_clusters(workspace, archived.errors):
            archived.jobs[kept.cluster.uuid] = kept.listing(everyone=True)
    return archived


def current(uuid: str) -> Descriptor:
    """A cluster's latest descriptor."""
    if cluster := known.by_uuid(uuid):
        return cluster
    raise TpiError("It has been destroyed.")


def _list_jobs(uuid: str) -> list[Job]:
    request = job_verbs.ListRequest(everyone=True, plain=True)
    jobs = overview.ask_cluster(current(uuid), job_verbs.LIST, request)["jobs"]
    for job in jobs:  # Anyone can give a Slurm job another's id, but only its owner sees its settings.
        if job["framework"] or job["id"] not in index.seen:
            index.seen[job["id"]] = uuid
    return jobs


class Board:
    def __init__(self) -> None:
        self._clusters = Feed(self._find_clusters, 2)
        self._archived = Feed(_read_archives, 60)
        self._lists: dict[str, Feed[list[Job]]] = {}  # By the cluster's UUID.

    def _find_clusters(self) -> list[Descriptor]:
        clusters = _cached_clusters()
        self._lists = {c.uuid: self._lists.get(c.uuid) or Feed(partial(_list_jobs, c.uuid), 2) for c in clusters}
        for feed in self._lists.values():
            feed.poll()
        return clusters

    @property
    def _feeds(self) -> list[Feed[list[Descriptor]] | Feed[_Archived] | Feed[list[Job]]]:
        return [self._clusters, self._archived, *self._lists.values()]

    @property
    def clusters(self) -> list[Descriptor]:
        return self._clusters.value or []

    @property
    def version(self) -> tuple[int, ...]:
        """Differs whenever anything on the board does."""
        return tuple(feed.version for feed in self._feeds)

    @property
    def is_loading(self) -> bool:
        return not all(self.version)

    def poll(self) -> None:
        for feed in self._feeds:
            feed.poll()

    def refresh(self) -> None:
        for feed in self._feeds:
            feed.refresh()

    def unanswered(self) -> list[str]:
        """The ids of the clusters whose first answer has yet to come."""
        return [cluster.id for cluster in self.clusters if (feed := self._lists.get(cluster.uuid)) and not feed.version]

    def problems(self) -> list[Problem]:
        found = [
            Problem(feed.message, isinstance(feed.error, overview.Stopped)) for feed in self._feeds if feed.message
        ]
        if archived := self._archived.value:
            found += map(Problem, archived.errors)
        return found

    def jobs(self) -> list[Job]:
        """Newest first. Those of a cluster that does not answer are as it last said, or as its archive has them."""
        archived = self._archived.value
        by_cluster = dict(archived.jobs) if archived else {}
        for uuid, feed in self._lists.items():
            jobs = feed.value or []
            if feed.error or feed.value is None:
                jobs = jobs + by_cluster.get(uuid, [])
            by_cluster[uuid] = list({job["id"]: job for job in jobs}.values())
        every = [job for jobs in by_cluster.values() for job in jobs]
        return sorted(every, key=lambda job: job["created"] or "", reverse=True)


BOARD = Board()
