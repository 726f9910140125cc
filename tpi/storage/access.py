"""Choosing the way to some storage's files."""

from functools import partial

from tpi import providers
from tpi.clusters import known
from tpi.errors import TpiError, Unreachable
from tpi.formats.storage_descriptor import Storage
from tpi.formats.wire import Message
from tpi.jobs.client import route_to
from tpi.remote import session
from tpi.remote.session import Conversation
from tpi.storage import status
from tpi.storage.bucket_store import BucketStore
from tpi.storage.store import Store
from tpi.storage.volume_store import VolumeStore, standalone_command
from tpi.workspace.folder import Workspace


def open_store(workspace: Workspace, storage_id: str, *, writing: bool) -> Store:
    """A bucket is reached directly where that is possible, and a volume through a cluster, as the person's own user."""
    try:
        storage, trouble = status.require_ready(workspace, storage_id), None
    except TpiError as error:  # Someone who has only connected to a cluster has no stacks.
        storage, trouble = None, error
    if storage and storage.read_only and writing:
        raise TpiError(f"Storage '{storage_id}' is read-only.")
    if storage and storage.type == "object":
        try:
            return BucketStore(providers.backing_of(storage).connection())
        except TpiError as error:
            trouble = error
    if through_cluster := _through_a_cluster(workspace, storage_id, storage, writing):
        return through_cluster
    if trouble or not storage:
        raise trouble or TpiError(f"Storage '{storage_id}' cannot be reached.")
    return VolumeStore(partial(_start_beside, storage), ".")


def _through_a_cluster(workspace: Workspace, storage_id: str, storage: Storage | None, writing: bool) -> Store | None:
    failure = None
    for cluster in known.refreshed(workspace):
        for mount in cluster.mounts:
            if (mount["uuid"] == storage.uuid if storage else mount["id"] == storage_id) and not (
                writing and mount["read_only"]
            ):
                try:
                    route = route_to(cluster)
                    session.call(route, "volume-digests", root=mount["path"], paths=[])
                    return VolumeStore(partial(session.start, route), mount["path"], mount["type"] == "shared")
                except TpiError as error:
                    failure = failure if isinstance(error, Unreachable) else error
    if failure and not (storage and providers.backing_of(storage).has_direct_access):  # No other way is left.
        raise failure
    return None


def _start_beside(storage: Storage, verb: str, request: Message) -> Conversation:
    return providers.backing_of(storage).start_beside(lambda folder: standalone_command(folder, verb), request)
