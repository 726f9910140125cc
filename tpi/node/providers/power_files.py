"""Asking for nodes to be switched off or on through files on the state volume, where no API can be called.

A worker halts itself when it finds its name in one folder. A process outside the cluster, such as one on the host of
its containers, starts those that are named in the other.
"""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from tpi.formats import layout

_REPEAT_EVERY = 3


def _folder(on: bool) -> Path:
    return layout.POWER / ("on" if on else "off")


def ask(nodes: Sequence[str], *, on: bool) -> None:
    """Ask for these nodes to be on, or off."""
    for folder in (_folder(on), _folder(not on)):
        folder.mkdir(parents=True, exist_ok=True)
    for node in nodes:
        (_folder(not on) / node).unlink(missing_ok=True)
        (_folder(on) / node).touch()


def is_asked_to_halt(node: str) -> bool:
    return (_folder(on=False) / node).exists()


def clear(node: str) -> None:
    """Forget what was asked of a node, which has just booted."""
    for on in (False, True):
        (_folder(on) / node).unlink(missing_ok=True)


def print_wanted() -> None:
    """Keep printing the nodes that should be started, until the process that reads this has gone."""
    folder, printed, printed_at = _folder(on=True), list[str](), 0.0
    while True:
        wanted = sorted(os.listdir(folder)) if folder.exists() else []
        if set(wanted) - set(printed) or time.monotonic() > printed_at + _REPEAT_EVERY:
            print(*wanted, flush=True)
            printed, printed_at = wanted, time.monotonic()
        time.sleep(0.2)
