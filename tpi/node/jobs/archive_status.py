"""Root's note, for each finished job, of whether the archive has it. Anyone can read it."""

from pathlib import Path
from typing import Any

from tpi.files import read_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor


def file(user: str, job: str) -> Path:
    return layout.ARCHIVED / user / f"{job}.json"


def note(user: str, job: str) -> dict[str, Any]:
    """`archive` is the UUID of the bucket that has it, or None. `error` is why the first try failed, or None."""
    return read_json(file(user, job)) or {}


def has(cluster: Descriptor, user: str, job: str) -> bool:
    return cluster.archive is not None and note(user, job).get("archive") == cluster.archive["uuid"]
