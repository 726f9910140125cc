"""The clusters and their jobs, which all pages share. Each cluster is asked by itself, so none holds up another."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tpi.clusters import known, overview
from tpi.dashboard.feeds import Feed
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.jobs import index
from tpi.jobs.client import Job
from tpi.remote import keys
from tpi.workspace.folder import Workspace


def _cached() -> list[Descriptor]:
    held, clusters = keys.held(), known.cached(Workspace.current())
    return [cluster for cluster in clusters if keys.opens(held, cluster)] or clusters


def _archived() -> tuple[dict[str, list[Job]], list[str]]:
    """By the cluster's UUID, and why any archive cannot be read. This also looks for new clusters."""
    workspace, troubles = Workspace.current(), list[str]()
    known.refreshed(workspace)
    if not known.archives(workspace):
        return {}, []
    from tpi.jobs import archives

    return {shelf.cluster.uuid: shelf.listing(True) for shelf in archives.shelves(workspace, troubles)}, troubles


def current(uuid: str) -> Descriptor:
    if cluster := known.by_uuid(uuid):
        return cluster
    raise TpiError("It has been destroyed.")


def _jobs(uuid: str) -> list[Job]:
    jobs: list[Job] = overview.ask(current(uuid), "list", everyone=True)["jobs"]
    for job in jobs:  # Anyone can give a Slurm job another's id, but only its owner sees its settings.
        if job["framework"] or job["id"] not in index.seen:
            index.seen[job["id"]] = uuid
    return jobs


class Board:
    def __init__(self) -> None:
        self._clusters, self._archived = Feed(self._find_clusters, 2), Feed(_archived, 60)
        self._lists: dict[str, Feed[list[Job]]] = {}

    def _find_clusters(self) -> list[Descriptor]:
        clusters = _cached()
        self._lists = {c.uuid: self._lists.get(c.uuid) or Feed(partial(_jobs, c.uuid), 2) for c in clusters}
        for feed in self._lists.values():
            feed.poke()
        return clusters

    @property
    def _feeds(self) -> list[Feed[Any]]:
        return [self._clusters, self._archived, *self._lists.values()]

    @property
    def clusters(self) -> list[Descriptor]:
        return self._clusters.value or []

    @property
    def version(self) -> tuple[int, ...]:
        return tuple(feed.version for feed in self._feeds)

    @property
    def is_loading(self) -> bool:
        return not all(self.version)

    def poke(self) -> None:
        for feed in self._feeds:
            feed.poke()

    def refresh(self) -> None:
        for feed in self._feeds:
            feed.refresh()

    def unanswered(self) -> list[str]:
        return [cluster.id for cluster in self.clusters if (feed := self._lists.get(cluster.uuid)) and not feed.version]

    def troubles(self) -> Iterator[tuple[str, bool]]:
        """Each message, and whether it is only that a cluster is stopped."""
        yield from ((feed.message, isinstance(feed.error, overview.Stopped)) for feed in self._feeds if feed.message)
        yield from ((message, False) for message in (self._archived.value or ({}, []))[1])

    def jobs(self) -> list[Job]:
        """Newest first. Those of a cluster that does not answer are as it last said, or as its archive has them."""
        lists = dict((self._archived.value or ({}, []))[0])
        for uuid, feed in self._lists.items():
            saved = lists.get(uuid, []) * bool(feed.error or feed.value is None)
            lists[uuid] = list({job["id"]: job for job in (*(feed.value or ()), *saved)}.values())
        return sorted(
            (job for jobs in lists.values() for job in jobs), key=lambda job: job["created"] or "", reverse=True
        )


BOARD = Board()
