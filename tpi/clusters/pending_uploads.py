"""Files that were written to a bucket's mount, and are still only on a node."""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tpi.clusters import activity, stop_reason
from tpi.errors import Refused, Unreachable
from tpi.formats import operator_verbs
from tpi.formats.bucket_uploads import MountUsersRequest, UnsentByNode
from tpi.formats.descriptor import Descriptor
from tpi.formats.storage_descriptor import Mount
from tpi.formats.wire import Empty, NotUnderstood
from tpi.node.storage import mount_users, unsent_notes

MAY_LOSE = "TPI_LOSE_UPLOADS"  # Set to a cluster's UUID, this tells its guard that the user has agreed to that.
WAIT = 20  # Seconds before a refusal, in which what a job has just written is sent.


def writable_buckets(cluster: Descriptor) -> list[Mount]:
    return [mount for mount in cluster.mounts if mount["type"] == "object" and not mount["read_only"]]


def unsent(cluster: Descriptor, nodes: Sequence[str] | None = None) -> str | None:
    """A phrase that says what these nodes, or any, have yet to upload, whether they are on or off. None if nothing."""
    names = [node.name for node in cluster.nodes if nodes is None or node.name in nodes]
    if not names or not writable_buckets(cluster):
        return None
    running = activity.power_states(cluster)
    if cluster.login.name not in running:
        return None
    if not running[cluster.login.name]:
        reason = stop_reason.read(cluster)
        if reason and reason.get("unsent"):
            return f"'{cluster.id}' was stopped with files that it had yet to upload"
        return None

    on = [name for name in names if running.get(name)]
    with ThreadPoolExecutor(16) as pool:
        live = dict(zip(on, pool.map(lambda node: _uploading(cluster, node), on), strict=True))
    # A node's own word that it has nothing counts for more than its note, which may be a second old.
    suspects = [name for name in names if name in running and live.get(name) != []]
    noted = _notes(cluster) if suspects else {}
    return unsent_notes.describe({name: paths for name in suspects if (paths := noted.get(name) or live.get(name))})


def _uploading(cluster: Descriptor, node: str) -> list[str] | None:
    """A phrase for each bucket to which a running node has something to upload. None if it does not answer."""
    buckets = writable_buckets(cluster)
    try:
        users = activity.ask(cluster, operator_verbs.MOUNT_USERS, MountUsersRequest(mounts=buckets), on=node)["users"]
    except Unreachable:
        return None
    return [f"files to {bucket['path']}" for bucket in buckets if mount_users.UPLOADS in users[bucket["id"]]]


def _notes(cluster: Descriptor) -> UnsentByNode:
    try:
        return activity.ask(cluster, operator_verbs.UNSENT_UPLOADS, Empty())["unsent"]
    except NotUnderstood:  # The cluster has yet to be updated to a tpi that keeps notes.
        return {}


def _unsent_after_waiting(cluster: Descriptor, nodes: Sequence[str] | None) -> str | None:
    """Like `unsent`, once the nodes that are on have finished or have had WAIT seconds."""
    deadline = time.monotonic() + WAIT
    if not unsent(cluster, nodes):
        return None
    running = activity.power_states(cluster)
    on = [name for name in running if running[name] and (nodes is None or name in nodes)]
    while running.get(cluster.login.name) and unsent(cluster, on) and time.monotonic() < deadline:
        time.sleep(1)
    return unsent(cluster, nodes)


def require_sent(cluster: Descriptor, nodes: Sequence[str] | None = None) -> None:
    """Raise if files would be lost with the disks of these nodes, or of all."""
    if os.environ.get(MAY_LOSE) == cluster.uuid:
        return
    if found := _unsent_after_waiting(cluster, nodes):
        raise Refused(
            f"This would lose files that are not in their bucket: {found}. A node uploads a file once it is closed, "
            f"while the node is on and the bucket answers. So wait, after `tpi cluster start {cluster.id}` if it is "
            f"off. To give the files up, set {MAY_LOSE}={cluster.uuid}."
        )
