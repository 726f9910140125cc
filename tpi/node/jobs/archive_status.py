"""Root's note, for each finished job, of whether the archive has it. Anyone can read it."""

from pathlib import Path

from tpi.formats import layout, parsing
from tpi.formats.archive import ArchiveNote
from tpi.formats.descriptor import Descriptor


def file(user: str, job: str) -> Path:
    return layout.ARCHIVED / user / f"{job}.json"


def note(user: str, job: str) -> ArchiveNote | None:
    """None until the first try to archive the job."""
    return parsing.read(ArchiveNote, file(user, job))


def has(cluster: Descriptor, user: str, job: str) -> bool:
    """Whether the cluster's present archive has the job."""
    if cluster.archive is None:
        return False
    found = note(user, job)
    return found is not None and found["archive"] == cluster.archive["uuid"]
