"""Finding the stack that a command names."""

from tpi.clusters import known
from tpi.errors import NotFound
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack


def find(workspace: Workspace, name: str, kind: str, found: dict[str, Stack] | None = None) -> Stack:
    """Like `stacks.find`, but someone who has only connected to the cluster is told whom to ask."""
    try:
        return stacks.find(workspace, name, kind, found)
    except stacks.NoSuchStack:
        if reason := known.explain_only_connected(name, kind):
            raise NotFound(reason) from None
        raise
