"""A sweep: the settings that were pushed, and the jobs that they made. Each of those has a record of its own."""

import logging
from collections import Counter
from pathlib import Path
from typing import TypeVar

from tpi.errors import NotFound, TpiError
from tpi.files import is_held, write_json
from tpi.formats import layout, parsing
from tpi.formats.job_record import SweepJobs
from tpi.formats.job_status import Job, JobOrSweep, Sweep
from tpi.node.jobs import records, status
from tpi.node.jobs.records import CANCELED, CANCELING, COMPLETED, ERROR, FAILED, PENDING, RUNNING, Record

log = logging.getLogger(__name__)

T = TypeVar("T")

_WORST_FIRST = (RUNNING, PENDING, CANCELING, FAILED, ERROR, CANCELED, COMPLETED)


def file(sweep: str) -> Path:
    return layout.JOBS / records.current_user() / f"{records.check_id(sweep)}.json"


def read(sweep: str, shape: type[T]) -> T:
    """A sweep's record, as a SweepRecord or only as SweepJobs."""
    found = parsing.read(shape, file(sweep))
    if found is None:
        raise NotFound(f"User '{records.current_user()}' has no sweep {sweep} on this cluster. See `tpi job list`.")
    return found


def members(job_or_sweep: str) -> list[Record]:
    """A sweep's jobs that have not been deleted, or the one job."""
    if not records.is_sweep(job_or_sweep):
        return [Record.find(job_or_sweep)]
    if found := [record for record in map(Record.of, read(job_or_sweep, SweepJobs)["jobs"]) if record.folder.is_dir()]:
        return found
    raise NotFound(f"Every job of sweep {job_or_sweep} has been deleted.")


def note_deleted(job: Job) -> bool:
    """Have a job's sweep, if it has one, remember its status. Gives False if that could not be done."""
    if not job["sweep"]:
        return True
    try:
        sweep = read(job["sweep"]["id"], SweepJobs)
        sweep["deleted"] = sweep.get("deleted", {}) | {job["id"]: job["status"]}
        write_json(file(job["sweep"]["id"]), sweep)
    except (TpiError, OSError) as error:  # Deleting has to work on a full disk.
        log.warning("The sweep of %s was not told of its deletion: %s", job["id"], error)
        return False
    return True


def describe(job_or_sweep: str) -> JobOrSweep:
    """The status of a sweep, or of the one job."""
    if not records.is_sweep(job_or_sweep):
        return status.describe(members(job_or_sweep))[0]
    unqueued = PENDING if is_held(file(job_or_sweep)) else FAILED  # A push holds the file until it has queued all.
    jobs, sweep = status.describe(members(job_or_sweep)), read(job_or_sweep, SweepJobs)
    return overall(job_or_sweep, jobs, dict.fromkeys(sweep["jobs"], unqueued) | sweep.get("deleted", {}))


def overall(sweep: str, jobs: list[Job], absent: dict[str, str]) -> Sweep:
    """A sweep's status. `absent` has the status that counts for a job that is not among `jobs`."""
    counts = Counter((absent | {job["id"]: job["status"] for job in jobs}).values())
    ordered = {name: counts[name] for name in _WORST_FIRST if counts[name]}
    return {
        "id": sweep,
        "status": next(iter(ordered)),
        "reason": ", ".join(f"{number} {name}" for name, number in ordered.items()),
        "cluster": jobs[0]["cluster"],
        "user": jobs[0]["user"],
        "title": jobs[0]["title"],
        "tags": jobs[0]["tags"],
        "created": jobs[0]["created"],
        "exit_code": None,
        "counts": ordered,
        "jobs": jobs,
    }
