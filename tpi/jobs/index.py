"""What this client remembers of the jobs that it pushed: their cluster, and the folder they came from."""

from pathlib import Path
from typing import NamedTuple

from tpi import paths
from tpi.files import write_json
from tpi.formats import parsing
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_index import IndexEntry
from tpi.formats.parsing import Damaged
from tpi.node.jobs.records import check_id

FORMAT = 1

# The UUID of the cluster of any other job that this process has come across.
seen: dict[str, str] = {}


class Pushed(NamedTuple):
    """Where a job went, and where from."""

    cluster: str
    uuid: str
    folder: Path | None  # None for a rerun of a job that was pushed from another machine.


def _file(job: str) -> Path:
    return paths.state("jobs") / f"{check_id(job)}.json"


def save(job: str, cluster: Descriptor, folder: Path | None) -> None:
    entry = IndexEntry(format=FORMAT, cluster=cluster.id, uuid=cluster.uuid, folder=str(folder) if folder else None)
    write_json(_file(job), entry, durable=False)


def find(job: str) -> Pushed | None:
    try:
        entry = parsing.read(IndexEntry, _file(job))
    except Damaged:  # Cut short by a crash. The clusters can still be searched.
        return None
    if entry is None:
        return None
    return Pushed(entry["cluster"], entry["uuid"], Path(entry["folder"]) if entry["folder"] else None)


def forget(job: str) -> None:
    _file(job).unlink(missing_ok=True)


def recent(most: int = 50) -> list[str]:
    """The ids that were pushed last, newest first."""
    files = sorted(paths.state("jobs").glob("[js]-*.json"), key=lambda path: path.stat().st_mtime, reverse=True)
    return [path.stem for path in files[:most]]
