"""Bringing a job what it takes from other jobs, on the login node, while Slurm holds it and no GPU waits.

Its record has `staging` from its push until it is released. That file is also a lock, which the jobs of one push
share. `reconcile` starts `tpi-node stage` once a job waits for no other, and again if that was cut off.
"""

import contextlib
import fcntl
import logging
import os
import time
from collections.abc import Collection

from tpi import text
from tpi.errors import BadInput, NotFound, TpiError
from tpi.files import remove_tree, write_atomic
from tpi.formats import layout
from tpi.formats.job_inputs import WithInputs
from tpi.formats.parsing import Damaged
from tpi.node.jobs import copying, input_sources, inputs, reconcile, records, resume
from tpi.node.jobs.records import Record
from tpi.node.jobs.workdirs import WorkingFolder

log = logging.getLogger(__name__)

_DELETE_WAITS = 10  # Seconds, for a copy that is under way.


def main(job: str) -> None:
    """`tpi-node stage`: stage and release those jobs of this one's push that are due."""
    os.umask(0o022)
    tried: set[str] = set()
    # If the job has been released or deleted meanwhile, its lock is gone, and must not be made anew.
    with contextlib.suppress(FileNotFoundError), Record.of(job).staging.open("r+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        push = os.fstat(lock.fileno()).st_ino
        while due := [record for record in reconcile.due_for_staging().get(push, ()) if record.id not in tried]:
            tried.update(record.id for record in due)
            for record in due:
                _stage_and_release(record)


def _stage_and_release(record: Record) -> None:
    try:
        if _has_staged(record):
            reconcile.release(record)
    except (TpiError, OSError) as error:  # Slurm is away, say. `reconcile` tries again.
        log.warning("Job %s stays held for now: %s", record.id, error)


def _has_staged(record: Record) -> bool:
    try:
        stage(record)
    except Exception as error:  # Whatever it is, the job must not wait for ever.
        if not record.folder.is_dir():
            return False
        _remove_working_folders(record)
        if not record.cancel_request.exists():
            reconcile.cancel(record, 0, str(error).removesuffix("."))
        reconcile.dequeue([record])
        return False
    return True


def stage(record: Record) -> None:
    """Fill a job's working folders. This can be repeated after a crash at any point."""

    def raise_if_canceled() -> None:
        if record.cancel_request.exists():
            raise TpiError("it was canceled")

    job = record.read(WithInputs)
    _remove_working_folders(record)
    for wanted in inputs.listed_in(job):
        raise_if_canceled()
        try:
            input_sources.take(record, wanted, job["rerun_of"])
        except (TpiError, OSError) as error:
            raise TpiError(f"it cannot have its input {text.path(wanted.path)}: {error}") from None
    try:
        if "resumes" in job:
            resume.copy(Record.of(job["resumes"]), record, raise_if_canceled)
        if not (first := WorkingFolder(record, 0)).folder.exists():
            first.check_out()
        copying.require_room(first.inputs.room_for_copies(), record.folder, inputs.COPIES)
        first.inputs.put_in(first.folder)
    except (TpiError, OSError) as error:
        what = f"resume {job['resumes']}" if "resumes" in job else "have its inputs"
        raise TpiError(f"it cannot {what}: {error}") from None
    write_atomic(record.staged, "")


def _remove_working_folders(record: Record) -> None:
    """They have only copies, since the job has not begun. If it was released by hand, they are its own."""
    if not any(attempt.workers.exists() for attempt in record.attempts()):
        for folder in record.folder.glob("work*"):
            remove_tree(folder)


def before_deleting(jobs: Collection[str]) -> None:
    """Let the jobs that need these have their files first. Raises if one cannot."""
    deadline = time.monotonic() + _DELETE_WAITS
    for record in reconcile.unstaged():
        try:
            job = record.read(WithInputs)
        except (Damaged, NotFound):  # It cannot run anyway.
            continue
        is_a_rerun = any(earlier.id in jobs for earlier in input_sources.repeated_by(job["rerun_of"]))
        for wanted in inputs.listed_in(job):
            if wanted.source in jobs or (is_a_rerun and not Record.of(wanted.source).folder.is_dir()):
                _take_early(record, wanted, job["rerun_of"])
        while job.get("resumes") in jobs and reconcile.is_unstaged(record):
            if time.monotonic() > deadline:
                raise TpiError(
                    f"Job {record.id} resumes {job['resumes']}, and has yet to copy what that wrote. "
                    f"Nothing was deleted. Try again later, or run `tpi job cancel {record.id}` first."
                )
            time.sleep(0.1)


def _take_early(record: Record, wanted: inputs.Input, rerun_of: str | None) -> None:
    try:
        input_sources.take(record, wanted, rerun_of)
    except BadInput as error:  # There is nothing to keep.
        reconcile.cancel(record, 0, f"it cannot have its input {text.path(wanted.path)}: {error}")
        reconcile.dequeue([record])
    except OSError as error:
        raise TpiError(
            f"Job {record.id} has the outputs of {wanted.source} as an input, and could not keep them: "
            f"{error.strerror}. Nothing was deleted. Run `tpi job cancel {record.id}` first."
        ) from None


def still_kept(deleted: Collection[str]) -> list[str]:
    """A warning, if the outputs of these jobs still take room."""
    kept = (layout.JOBS / records.current_user()).glob("j-*/inputs/j-*")
    if holders := sorted({path.parts[-3] for path in kept if path.name.rpartition("-")[0] in deleted}):
        return [f"Outputs that are inputs of other jobs keep their room until those are deleted: {text.some(holders)}."]
    return []
