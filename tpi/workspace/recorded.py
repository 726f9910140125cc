"""What the backend holds of the stack that is being updated. Known only in a workspace."""

import threading
from functools import cache
from pathlib import Path

from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

_lock = threading.Lock()


def now(name: str) -> stacks.Stack:
    workspace = Workspace.around(Path.cwd())
    return (stacks.read(workspace, name) if workspace else {}).get(name, stacks.Stack(name))


_first = cache(now)


def earlier(name: str) -> stacks.Stack:
    """As it was when this update first asked."""
    with _lock:
        return _first(name)
