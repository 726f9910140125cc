"""The Python interpreters of a node: those that a job may ask for, and the one that runs `tpi-node`."""

import shutil
import sys
from pathlib import Path

from tpi.node import PROTOCOL

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OWN_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def find(version: str | None) -> str | None:
    """The path of this version of Python, or None if the node lacks it. With no version, the node's own."""
    if version in (None, OWN_VERSION):
        return sys.executable
    return shutil.which(f"python{version}", path=SYSTEM_PATH)


def own_command(*arguments: object) -> list[str]:
    """The command line for `tpi-node` with these arguments.

    It names this very runtime rather than the current one, so that a job keeps it through an upgrade.
    """
    main = Path(__file__).resolve().parents[2] / "main.py"
    return [sys.executable, "-I", "-S", "-X", "utf8", str(main), str(PROTOCOL), *map(str, arguments)]
