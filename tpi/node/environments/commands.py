"""`tpi-node install SCRATCH PROGRAM ARGUMENT…`, which the hooks call in place of pip, uv or conda."""

import os
import signal
from pathlib import Path
from typing import NoReturn

from tpi.files import locked
from tpi.node.environments import conda_command, pip_install, uv_command
from tpi.node.environments.context import Context
from tpi.node.environments.install import INSTALLING


def main(scratch: str, program: str, *words: str) -> int:
    is_nested = INSTALLING in os.environ  # A package's build has called it, while the lock is held.
    os.environ[INSTALLING] = "1"
    with locked(Path(scratch, "hooks", f"lock-{os.getpid()}" if is_nested else "lock")):
        context = Context(Path(scratch))
        if is_nested:
            context.state["is_known"] = False
        if program == "pip":
            verb = words.index("install")
            outcome: int | list[str] = pip_install.make([*words[:verb], *words[verb + 1 :]], context)
        else:
            outcome = (uv_command if program == "uv" else conda_command).main(list(words), context)
    if not is_nested:
        del os.environ[INSTALLING]
    return outcome if isinstance(outcome, int) else _become(outcome)


def _become(command: list[str]) -> NoReturn:
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and so would the program.
        signal.signal(number, signal.SIG_DFL)
    os.execv(command[0], command)
