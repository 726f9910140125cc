"""The list of clusters that are to tear themselves down, or have, and that this person has yet to see destroyed.

`tpi.lifecycle.teardown_cleanup` acts on it. Every command looks here first, so this module must stay quick to load.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from tpi import paths
from tpi.files import write_if_changed

if TYPE_CHECKING:
    from tpi.formats.descriptor import Descriptor
    from tpi.workspace.folder import Workspace

ordered_here: set[str] = set()  # The UUIDs of the clusters whose teardown this process has ordered.


def _folder() -> Path:
    """It has a file for each cluster, which is named by its UUID and holds the path of its workspace."""
    return paths.home() / "teardowns"


def watch(cluster: "Descriptor", workspace: "Workspace") -> None:
    """Put a cluster on the list, unless this person has only connected to it."""
    if not cluster.is_connected:
        write_if_changed(_folder() / cluster.uuid, str(workspace.root))


def expect(cluster: "Descriptor", workspace: "Workspace") -> None:
    """Put a cluster on the list, as one whose teardown this process is about to order."""
    ordered_here.add(cluster.uuid)
    watch(cluster, workspace)


def unwatch(uuid: str) -> None:
    (_folder() / uuid).unlink(missing_ok=True)


def watched() -> list[str]:
    """The UUIDs of the clusters on the list."""
    if not _folder().exists():
        return []
    return sorted(path.name for path in _folder().iterdir() if not path.name.startswith("."))


def workspace_root(uuid: str) -> Path | None:
    """Where a cluster's workspace is. None if another command has just taken the cluster off the list."""
    try:
        return Path((_folder() / uuid).read_text(encoding="utf-8"))
    except FileNotFoundError:
        return None
