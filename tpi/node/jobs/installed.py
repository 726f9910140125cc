"""Reading what a job installed."""

import logging
from pathlib import Path

from tpi.formats import parsing
from tpi.formats.installed import Installed
from tpi.node.jobs.records import Attempt, Record

log = logging.getLogger(__name__)


def file(attempt: Attempt, rank: int) -> Path:
    return attempt.workers / f"{rank}/installed.json"


def of(record: Record, rank: int = 0) -> Installed | None:
    """What this worker had in the job's latest attempt that says so."""
    for attempt in reversed(record.attempts()):
        try:
            if found := parsing.read(Installed, file(attempt, rank)):
                return found
        except parsing.Damaged as error:  # As a power cut can leave it.
            log.warning("%s", error)
    return None
