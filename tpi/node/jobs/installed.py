"""What a job installed, and having a retry or a rerun get the same."""

import json
import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from tpi.formats import parsing
from tpi.formats.installed import Installed, Step, Steps, Versions
from tpi.node.jobs import masking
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


def step_of(record: Record, name: str) -> Step | None:
    """One that this job has to repeat, with the job's secrets back in its URLs."""
    if (step := steps_of([record]).get(name)) is None:
        return None
    source = json.dumps(step)
    for variable, value in _secrets(record):
        source = source.replace(f"${{{variable}}}", json.dumps(value)[1:-1])
    return parsing.loads(Step, source.encode())


def without_secrets(source: str, record: Record) -> str:
    """With `${NAME}` for each of the job's secrets that is in a URL. Some indexes have their token in the path."""
    secrets = _secrets(record)

    def hidden(match: re.Match[str]) -> str:
        url = match[0]
        for variable, value in secrets:
            url = url.replace(value, f"${{{variable}}}")
        return url

    return re.sub(r"\b[a-z]+://\S+", hidden, source) if secrets else source


def _secrets(record: Record) -> list[tuple[str, str]]:
    """The longest first, since it may have another in it."""
    secrets = _read(dict[str, str], record.secrets) or {}
    long_enough = (pair for pair in secrets.items() if len(pair[1]) >= masking.SHORTEST)
    return sorted(long_enough, key=lambda pair: -len(pair[1]))
