"""Keeping access that was granted by hand, so that it is no longer drift."""

from concurrent.futures import ThreadPoolExecutor

from tpi import text
from tpi.clusters import activity, status
from tpi.errors import TpiError
from tpi.formats.drift import ACCEPT_ACCESS, ACCESS_DRIFT, AcceptAccessRequest
from tpi.formats.wire import Empty
from tpi.text import Confirm
from tpi.workspace.folder import Workspace


def accept(workspace: Workspace, cluster_id: str, confirm: Confirm) -> list[str]:
    """Show the access that was granted by hand, and once confirmed, keep it. Nodes that are off are left out."""
    cluster = status.require_up(workspace, cluster_id, to="accept its drift")
    running = activity.power_states(cluster)
    if not running.get(cluster.login.name):
        raise TpiError(f"'{cluster.id}' is stopped. `tpi cluster start {cluster.id}` starts it.")
    nodes = [node.name for node in cluster.nodes if running.get(node.name)]
    replies = activity.ask_each(cluster, ACCESS_DRIFT, Empty(), nodes)
    found = {node: reply["found"] for node, reply in replies.items() if reply["found"]}
    lines = [text.printable(f"{node}: {grant}") for node, grants in found.items() for grant in grants]
    if not lines:
        return []
    confirm("\n".join([*lines, "Keep all of this, and no longer report it?"]))
    with ThreadPoolExecutor(16) as pool:
        list(
            pool.map(
                lambda node: activity.ask(cluster, ACCEPT_ACCESS, AcceptAccessRequest(shown=found[node]), on=node),
                found,
            )
        )
    return lines
