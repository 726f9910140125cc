"""Choosing the way to some storage's files."""

import logging
from collections.abc import Mapping
from functools import partial

from tpi import providers
from tpi.clusters import known
from tpi.errors import TpiError, Unreachable
from tpi.formats import volume_verbs
from tpi.formats.storage_descriptor import Mount, Storage
from tpi.formats.volume_verbs import DigestsRequest
from tpi.jobs.client import route_to
from tpi.remote import session, ssh
from tpi.remote.session import Conversation
from tpi.storage import status
from tpi.storage.bucket_store import BucketStore
from tpi.storage.store import Store
from tpi.storage.volume_store import VolumeStore, standalone_command
from tpi.workspace.folder import Workspace

log = logging.getLogger(__name__)


def open_store(workspace: Workspace, storage_id: str, *, writing: bool) -> Store:
    """Reach a bucket directly if possible, and otherwise go through a cluster, as this person's own user.

    The last resort for a volume is the machine that holds it.
    """
    try:
        storage = status.require_ready(workspace, storage_id)
    except TpiError:  # Someone who has only connected to a cluster has no stacks.
        if store := _through_a_cluster(workspace, storage_id, None, writing):
            return store
        raise
    if storage.read_only and writing:
        raise TpiError(f"Storage '{storage_id}' is read-only.")
    if storage.type != "object":
        store = _through_a_cluster(workspace, storage_id, storage, writing)
        return store or VolumeStore(partial(_start_beside, storage), ".")
    try:
        return BucketStore(providers.backing_of(storage).connection())
    except TpiError:  # This person has no keys.
        if store := _through_a_cluster(workspace, storage_id, storage, writing):
            return store
        raise


def _through_a_cluster(workspace: Workspace, storage_id: str, storage: Storage | None, writing: bool) -> Store | None:
    """The storage's mount on the first cluster that answers. `storage` is None if only its id is known."""

    def is_usable(mount: Mount) -> bool:
        is_the_one = mount["uuid"] == storage.uuid if storage else mount["id"] == storage_id
        return is_the_one and not (writing and mount["read_only"])

    refusal = None
    for cluster in known.refreshed(workspace):
        for mount in filter(is_usable, cluster.mounts):
            try:
                route = route_to(cluster)
                session.ask(route, volume_verbs.DIGESTS, DigestsRequest(root=mount["path"], paths=[]))
            except TpiError as error:
                log.info("Cannot reach '%s' through '%s': %s", storage_id, cluster.id, error)
                if not isinstance(error, Unreachable):
                    refusal = error
            else:
                return VolumeStore(partial(_start_on_login, route), mount["path"], mount["type"] == "shared")
    if refusal and not (storage and providers.backing_of(storage).has_direct_access):  # No other way is left.
        raise refusal
    return None


def _start_on_login(route: ssh.Route, verb: str, request: Mapping[str, object]) -> Conversation:
    return session.over_ssh(route, route.cluster.login.name, session.node_command(route, verb), request)


def _start_beside(storage: Storage, verb: str, request: Mapping[str, object]) -> Conversation:
    return providers.backing_of(storage).start_beside(lambda folder: standalone_command(folder, verb), dict(request))
