"""The daily dump, and how the accounting is doing."""

import logging
import time

from tpi import text
from tpi.formats import layout
from tpi.formats.accounting import AccountingStatus
from tpi.formats.descriptor import Descriptor
from tpi.node import slurm
from tpi.node.accounting import dumps
from tpi.node.slurm import slurmdbd

log = logging.getLogger(__name__)

_LOOK_EVERY = 300
_OVERDUE_AFTER = 3600  # From when a dump is due, with the login node on.


class Daily:
    """A duty of the login node's daemon. The dumps tell when one is due, so a cluster that was off catches up."""

    def __init__(self) -> None:
        self._next = time.monotonic() + _LOOK_EVERY  # A cluster that is starting has other things to do.

    def attend(self, _: Descriptor) -> float:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + _LOOK_EVERY
            if dumps.age() >= dumps.EVERY:
                close_forgotten_jobs()
                dumps.make()
        return max(1, self._next - time.monotonic())


def close_forgotten_jobs() -> None:
    """End the records of jobs that the controller no longer knows, after a crash or a restore."""
    try:
        slurm.call("sacctmgr", "--immediate", "show", "runawayjobs", stdin="y\n")
    except slurm.SlurmError as error:
        log.warning("Jobs that the controller has forgotten may be on record as running: %s", error)


def status() -> AccountingStatus:
    try:
        slurmdbd.sacctmgr("list", "cluster", "format=Cluster", timeout=8)
        problem = None
    except slurm.SlurmError as error:
        problem = str(error).splitlines()[0]
    made = dumps.listed()
    last = made[-1].stat().st_mtime if made else None
    on_since = max(layout.DESCRIPTOR.stat().st_mtime, time.time() - time.clock_gettime(time.CLOCK_BOOTTIME))
    due = max(on_since, last + dumps.EVERY if last else 0)
    return {"problem": problem, "last_dump": text.timestamp(last), "overdue": time.time() > due + _OVERDUE_AFTER}
