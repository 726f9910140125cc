"""What a job installed, and having a retry or a rerun get the same."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from tpi.formats import parsing
from tpi.formats.installed import Installed, Steps, Versions
from tpi.node.jobs.records import Record

log = logging.getLogger(__name__)

T = TypeVar("T")


def _read(shape: type[T], path: Path) -> T | None:
    try:
        return parsing.read(shape, path)
    except parsing.Damaged as error:  # As a power cut can leave it.
        log.warning("%s", error)
        return None


def of(record: Record) -> Installed | None:
    """What the first worker had, in the latest attempt that says so."""
    found = (_read(Installed, attempt.installed) for attempt in reversed(record.attempts()))
    return next(filter(None, found), None)


def versions_of(record: Record) -> Versions | None:
    found = of(record)
    return {"python": found["python"], "packages": found["packages"]} if found else None


def steps_of(records: Iterable[Record]) -> Steps:
    """The installs that these jobs have made, and those that they were to repeat."""
    steps: Steps = {}
    for record in records:
        steps |= _read(Steps, record.pinned) or {}
        for attempt in record.attempts():
            if found := _read(Installed, attempt.installed):
                steps |= found["steps"]
    return steps
