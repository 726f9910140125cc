"""Keeping access that was granted by hand, so that it is no longer drift."""

from concurrent.futures import ThreadPoolExecutor

from tpi import providers, text
from tpi.clusters import activity, status
from tpi.errors import TpiError
from tpi.text import Confirm
from tpi.workspace.folder import Workspace


def accept(workspace: Workspace, cluster_id: str, confirm: Confirm) -> list[str]:
    """Gives what was accepted. Nodes that are off are left out."""
    cluster = status.require_up(workspace, cluster_id, to="accept its drift")
    running = providers.machines_of(cluster).running([node.name for node in cluster.nodes])
    if not running.get(cluster.login.name):
        raise TpiError(f"'{cluster.id}' is stopped. `tpi cluster start {cluster.id}` starts it.")
    nodes = [node.name for node in cluster.nodes if running.get(node.name)]
    with ThreadPoolExecutor(16) as pool:
        replies = pool.map(lambda node: activity.ask(cluster, "access-drift", on=node)["found"], nodes)
        found = {node: its for node, its in zip(nodes, replies, strict=True) if its}
        lines = [text.printable(f"{node}: {words}") for node, its in found.items() for words in its]
        if lines:
            confirm("\n".join([*lines, "Keep all of this, and no longer report it?"]))
            list(pool.map(lambda node: activity.ask(cluster, "accept-access", on=node, shown=found[node]), found))
    return lines
