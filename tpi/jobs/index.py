"""What this client remembers of the jobs that it pushed: their cluster, and the folder they came from."""

from pathlib import Path
from typing import NamedTuple

from tpi import paths
from tpi.files import read_json, write_json
from tpi.formats.descriptor import Descriptor
from tpi.node.jobs.records import check_id

FORMAT = 1

# The UUID of the cluster of any other job that this process has come across.
seen: dict[str, str] = {}


class Pushed(NamedTuple):
    cluster: str
    uuid: str
    folder: Path | None  # None for a rerun of a job that was pushed from another machine.


def _file(job: str) -> Path:
    return paths.state("jobs") / f"{check_id(job)}.json"


def save(job: str, cluster: Descriptor, folder: Path | None) -> None:
    entry = {"format": FORMAT, "cluster": cluster.id, "uuid": cluster.uuid, "folder": folder and str(folder)}
    write_json(_file(job), entry, durable=False)


def find(job: str) -> Pushed | None:
    try:
        entry = read_json(_file(job))
    except ValueError:  # Cut short by a crash. The clusters can still be searched.
        return None
    return Pushed(entry["cluster"], entry["uuid"], entry["folder"] and Path(entry["folder"])) if entry else None


def forget(job: str) -> None:
    _file(job).unlink(missing_ok=True)


def recent(most: int = 50) -> list[str]:
    files = sorted(paths.state("jobs").glob("[js]-*.json"), key=lambda path: path.stat().st_mtime, reverse=True)
    return [path.stem for path in files[:most]]
