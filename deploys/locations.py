"""Places on a node that several deploys name. Those that the node's own code knows are in `tpi.formats.layout`."""

from pathlib import Path
from types import ModuleType

from tpi.formats import layout
from tpi.node import PROTOCOL

TPI_NODE = f"{layout.COMMAND} {PROTOCOL}"  # A verb follows.
UNITS = "/etc/systemd/system"
SCRIPTS = "/usr/local/lib/tpi"
LAUNCHER = f"{SCRIPTS}/launcher"  # uv, uvx and micromamba are links to it.
CURRENT_RUNTIME = layout.RUNTIMES / "current"
RUNTIME_VERSION = CURRENT_RUNTIME / "version"


def in_runtime(module: ModuleType) -> Path:
    """Where a node has the source of one of the runtime's modules, which is no package."""
    return CURRENT_RUNTIME / f"{module.__name__.replace('.', '/')}.py"
