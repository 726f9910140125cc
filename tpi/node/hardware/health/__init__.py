"""Whether a node is fit for jobs. Its steward checks that, and answers anyone on the node who asks."""

import contextlib
import json
import select
import socket
import time
from collections.abc import Callable, Collection
from typing import Any

from tpi.files import read_json
from tpi.formats import layout

FORMAT = 1
GPUS, XID, ECC, FABRIC, MOUNTS, DISK = CHECKS = ("gpus", "xid", "ecc", "fabric", "mounts", "disk")
REASON = "health: "  # Starts Slurm's reason for a node that was drained by its checks.
ANSWER_WITHIN = 40

SOCKET = layout.HEALTH_NOW / "socket"
FAULTS = layout.HEALTH_NOW / "faults.json"  # Exists only while there are any.

Fault = dict[str, Any]
Report = dict[str, Any]


def is_ours(reason: str | None) -> bool:
    """Of a drain."""
    return bool(reason and reason.startswith(REASON))


def fault(check: str, message: str, *, gpu: int | None = None, fatal: bool = False, **rest: Any) -> Fault:
    """A `fatal` one stops the running jobs that it touches."""
    return {"check": check, "message": message, "gpu": gpu, "fatal": fatal, **rest}


def touching(faults: list[Fault], gpus: Collection[int], nodes: int) -> list[Fault]:
    """Those that matter to a job with these of the node's GPUs, on so many nodes."""

    def touches(found: Fault) -> bool:
        if found["check"] in (GPUS, XID, ECC):
            return bool(gpus) and found["gpu"] in (None, *gpus)
        return found["check"] != FABRIC or nodes > 1

    return list(filter(touches, faults))


def current_faults() -> list[Fault]:
    with contextlib.suppress(OSError, ValueError):
        return list(read_json(FAULTS) or ())
    return []


class Question:
    """Has the steward check the node now, while the caller does other things."""

    def __init__(self) -> None:
        self._socket, self._deadline = socket.socket(socket.AF_UNIX), time.monotonic() + ANSWER_WITHIN
        self._socket.settimeout(2)
        try:
            self._socket.connect(str(SOCKET))
        except OSError:
            self._deadline = 0

    def answer(self, meanwhile: Callable[[], object] = lambda: None) -> Report | None:
        """None if the steward is not running, or takes too long."""
        with self._socket, contextlib.suppress(OSError, ValueError):
            while self._deadline and not select.select([self._socket], [], [], 0.2)[0]:
                if time.monotonic() > self._deadline:
                    return None
                meanwhile()
            with self._socket.makefile("rb") as file:
                return dict(json.loads(file.readline()))
        return None
