"""Files that were written to a bucket's mount, and are still only on a node."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from tpi import providers
from tpi.clusters import activity, stop_reason
from tpi.errors import Refused, TpiError, Unreachable
from tpi.formats.bucket_uploads import UnsentByNode
from tpi.formats.descriptor import Descriptor
from tpi.node.storage import mount_users, unsent_notes

MAY_LOSE = "TPI_LOSE_UPLOADS"  # Set to a cluster's UUID, this tells its guard that the user has agreed to that.
WAIT = 20  # Seconds before a refusal, in which what a job has just written is sent.


def unsent(cluster: Descriptor, nodes: Sequence[str] | None = None) -> str | None:
    """In words, what these nodes or any have yet to upload, whether they are on or off."""
    names = [node.name for node in cluster.nodes if nodes is None or node.name in nodes]
    buckets = [mount for mount in cluster.mounts if mount["type"] == "object" and not mount["read_only"]]
    if not (names and buckets):
        return None
    running = providers.machines_of(cluster).running([node.name for node in cluster.nodes])
    if not running.get(cluster.login.name):
        said = stop_reason.read(cluster) if cluster.login.name in running else {}
        return f"'{cluster.id}' was stopped with files that it had yet to upload" if said.get("unsent") else None

    def ask(node: str) -> list[str] | None:
        try:
            users = activity.ask(cluster, "mount-users", on=node, mounts=buckets)["users"]
        except Unreachable:
            return None
        return [f"files to {each['path']}" for each in buckets if mount_users.UPLOADS in users[each["id"]]]

    on = [name for name in names if running.get(name)]
    with ThreadPoolExecutor(16) as pool:
        live = dict(zip(on, pool.map(ask, on), strict=True))
    suspects = [name for name in names if name in running and live.get(name) != []]
    noted = _notes(cluster) if suspects else {}
    return unsent_notes.describe({name: paths for name in suspects if (paths := noted.get(name) or live.get(name))})


def _notes(cluster: Descriptor) -> UnsentByNode:
    try:
        return dict(activity.ask(cluster, "unsent-uploads")["unsent"])
    except TpiError as error:
        if "does not understand" in str(error):  # The cluster has yet to be updated to a tpi that keeps notes.
            return {}
        raise


def wait(
    cluster: Descriptor, nodes: Sequence[str] | None, seconds: float, say: Callable[[str], None] = lambda _: None
) -> str | None:
    """Gives what is still unsent after this long. Nodes that are off are not waited for."""
    deadline, said = time.monotonic() + seconds, False
    if not (found := unsent(cluster, nodes)):
        return None
    running = providers.machines_of(cluster).running([node.name for node in cluster.nodes])
    on = [name for name in running if running[name] and (nodes is None or name in nodes)]
    while running.get(cluster.login.name) and unsent(cluster, on) and time.monotonic() < deadline:
        if not said:
            say(f"Waiting: {found}.")
            said = True
        time.sleep(1)
    return unsent(cluster, nodes)


def require_sent(cluster: Descriptor, nodes: Sequence[str] | None = None) -> None:
    """Before these nodes' disks, or all, go."""
    if os.environ.get(MAY_LOSE) != cluster.uuid and (found := wait(cluster, nodes, WAIT)):
        raise Refused(
            f"This would lose files that are not in their bucket: {found}. A node uploads a file once it is closed, "
            f"while the node is on and the bucket answers. So wait, after `tpi cluster start {cluster.id}` if it is "
            f"off. To give the files up, set {MAY_LOSE}={cluster.uuid}."
        )
