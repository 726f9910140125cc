"""A sweep: the settings that were pushed, and the jobs that they made. Each of those has a record of its own."""

import contextlib
from collections import Counter
from pathlib import Path
from typing import Any

from tpi.errors import NotFound
from tpi.files import is_held, read_json, write_json
from tpi.formats import layout
from tpi.node.jobs import records, status
from tpi.node.jobs.records import CANCELED, CANCELING, COMPLETED, ERROR, FAILED, PENDING, RUNNING, Record

_WORST_FIRST = (RUNNING, PENDING, CANCELING, FAILED, ERROR, CANCELED, COMPLETED)


def file(sweep: str) -> Path:
    return layout.JOBS / records.current_user() / f"{records.check_id(sweep)}.json"


def read(sweep: str) -> dict[str, Any]:
    found: dict[str, Any] | None = read_json(file(sweep))
    if found is None:
        raise NotFound(f"User '{records.current_user()}' has no sweep {sweep} on this cluster. See `tpi job list`.")
    return found


def members(job_or_sweep: str) -> list[Record]:
    """A sweep's jobs that have not been deleted, or the one job."""
    if not records.is_sweep(job_or_sweep):
        return [Record.find(job_or_sweep)]
    if found := [record for record in map(Record.of, read(job_or_sweep)["jobs"]) if record.folder.is_dir()]:
        return found
    raise NotFound(f"Every job of sweep {job_or_sweep} has been deleted.")


def note_deleted(job: dict[str, Any]) -> bool:
    """So that the sweep keeps its status. Gives whether that could be done."""
    with contextlib.suppress(NotFound, OSError):  # Deleting has to work on a full disk.
        sweep = read(job["sweep"]["id"])
        deleted = sweep.get("deleted", {}) | {job["id"]: job["status"]}
        write_json(file(job["sweep"]["id"]), sweep | {"deleted": deleted})
        return True
    return False


def describe(job_or_sweep: str) -> dict[str, Any]:
    if not records.is_sweep(job_or_sweep):
        return status.describe(members(job_or_sweep))[0]
    unqueued = PENDING if is_held(file(job_or_sweep)) else FAILED  # A push holds the file until it has queued all.
    jobs, sweep = status.describe(members(job_or_sweep)), read(job_or_sweep)
    return overall(job_or_sweep, jobs, dict.fromkeys(sweep["jobs"], unqueued) | sweep.get("deleted", {}))


def overall(sweep: str, jobs: list[dict[str, Any]], absent: dict[str, str]) -> dict[str, Any]:
    counts = Counter((absent | {job["id"]: job["status"] for job in jobs}).values())
    ordered = {name: counts[name] for name in _WORST_FIRST if counts[name]}
    return {
        "id": sweep,
        "status": next(iter(ordered)),
        "reason": ", ".join(f"{number} {name}" for name, number in ordered.items()),
        **{key: jobs[0][key] for key in ("cluster", "user", "title", "tags", "created")},
        "exit_code": None,
        "counts": ordered,
        "jobs": jobs,
    }
