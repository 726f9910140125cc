"""`tpi-node accounting STEP`. systemd runs the first three, and an admin the others."""

import os
from collections.abc import Callable

from tpi.errors import BadInput
from tpi.node.accounting import SERVER_SETTINGS, dumps, restore, startup

_STEPS: dict[str, Callable[..., None]] = {
    "before-mariadb": startup.before_mariadb,
    "before-slurmdbd": startup.before_slurmdbd,
    "after-slurmdbd": startup.after_slurmdbd,
    "dump": lambda: print(dumps.make("by-hand")),
    "restore": restore.restore,
}


def main(step: str = "", *arguments: str) -> None:
    if step not in _STEPS or len(arguments) > (step != "dump"):
        raise BadInput("Expected `accounting dump` or `accounting restore [FILE]`.")
    if os.geteuid() or not SERVER_SETTINGS.exists():
        raise BadInput("Run this with sudo, on the login node.")
    _STEPS[step](*arguments)
