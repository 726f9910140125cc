"""Moving a user's jobs on when one has ended: retries, jobs that waited for it, and forgetting its secrets.

It runs as that user whenever Slurm ends one of their jobs, and twice a minute besides. Every step can be repeated.
"""

import contextlib
import os
import time
from collections.abc import Collection
from datetime import datetime
from typing import Any

from tpi.errors import NotFound
from tpi.files import DAMAGED, locked, read_json, write_json
from tpi.formats import layout
from tpi.node import slurm
from tpi.node.jobs import attempt_state, job_secrets, job_state, records, status
from tpi.node.jobs.job_state import Standing
from tpi.node.jobs.records import COMPLETED, FAILED, FINAL, PENDING, Attempt, Record
from tpi.node.slurm import sbatch
from tpi.node.system import people

_QUICK = 60  # Attempts that end sooner than this, one after another, are tried again ever more slowly.
_LONGEST_PAUSE = 300


def _open() -> list[Record]:
    try:
        names = os.listdir(layout.JOBS / records.current_user() / records.OPEN)
    except FileNotFoundError:
        return []
    return [Record.of(name) for name in names if records.JOB_ID.fullmatch(name)]


def advance() -> list[str]:
    """Gives Slurm's ids of the attempts that it queued."""
    queued, statuses = [], dict[str, str]()
    for found in job_state.examine(_open()):
        # What goes wrong for one job, such as a full disk, is met again next time, and holds up no other.
        with contextlib.suppress(slurm.SlurmError, OSError, *DAMAGED):
            try:
                if slurm_id := _step(found, statuses):
                    queued.append(slurm_id)
            except NotFound:
                forget(found.record)
    return queued


def forget(record: Record) -> None:
    job_secrets.forget(record)
    record.marker.unlink(missing_ok=True)


def note_completed(jobs: Collection[str]) -> None:
    """Before they are deleted, for the jobs that still wait for them. It needs neither Slurm nor room on the disk."""
    for record in _open():
        with contextlib.suppress(OSError, *DAMAGED):
            for name in set(jobs).intersection(read_json(record.marker)["after"]):
                record.had(name).touch()


def cancel(record: Record, grace: float, reason: str | None = None) -> None:
    """The runner watches for the request, so that no time limit of Slurm's cuts short the saving of outputs."""
    with locked(record.lock):
        try:
            write_json(record.cancel_request, {"grace": grace, "requested": time.time(), "reason": reason})
        except OSError:
            record.cancel_request.touch()  # An empty file needs no room.


def dequeue(jobs: list[Record]) -> None:
    with contextlib.suppress(slurm.SlurmError):  # If one starts after all, it sees the request and ends.
        names = {record.id for record in jobs}
        waiting = slurm.queue(f"--user={records.current_user()}", timeout=job_state.QUEUE_TIMEOUT)
        # One whose nodes are still waking has no runner either, but to scancel it is running.
        for state, only in (("PENDING", ["--state=PENDING"]), ("CONFIGURING", [])):
            if ids := [job.slurm_id for job in waiting if job.name in names and job.state == state]:
                slurm.call("scancel", *only, *ids, timeout=30)


def _step(found: Standing, statuses: dict[str, str]) -> str | None:
    record, job, queued = found.record, status.summary(found), found.evidence.queued
    if job["status"] in FINAL:
        forget(record)
    elif people.has_left(record.user) and not record.cancel_request.exists():
        cancel(record, 0, "its owner's account was removed")
    elif record.cancel_request.exists():
        if queued and queued.state in ("PENDING", "CONFIGURING"):
            dequeue([record])
        elif not queued and not found.evidence.submitted and found.attempt.number > 1:
            write_json(found.attempt.state_file, {"format": records.FORMAT, "status": records.CANCELED})
    elif attempt_state.is_retried(record.job()["spec"], found.attempt.number, found.verdict()):
        return _retry(found)
    elif found.attempt.number > 1 and not found.evidence.submitted:
        return _queue_again(found.attempt, found.earlier)
    elif job["status"] == PENDING and queued:
        _release(record, queued.slurm_id, statuses)
    return None


def _retry(found: Standing) -> str | None:
    following, verdict = Attempt(found.record, found.attempt.number + 1), found.verdict()
    with locked(found.record.lock):
        found.read_record()  # The runner may have completed after all.
        if found.verdict() != verdict or found.record.cancel_request.exists() or following.folder.exists():
            return None
        write_json(found.attempt.closing, closed := found.as_attempt())
        following.folder.mkdir()
    return _queue_again(following, [*found.earlier, closed])


def _queue_again(attempt: Attempt, earlier: list[dict[str, Any]]) -> str | None:
    record = attempt.record
    with locked(record.lock):
        if sbatch.submitted(attempt) or record.cancel_request.exists():
            return None
        options = [f"--begin=now+{pause}"] if (pause := pause_after(earlier)) else []
        # What is left of the last attempt may still be writing its checkpoint.
        if leftovers := [job.slurm_id for job in slurm.active(f"--user={record.user}", f"--name={record.id}")]:
            options.append(f"--dependency=afterany:{':'.join(leftovers)}")
        try:
            return sbatch.submit(attempt, record.job(), *options)
        except slurm.SlurmError as error:
            if slurm_id := sbatch.submitted(attempt):  # This raises if the controller is only away.
                return slurm_id
            if any(passing in str(error) for passing in ("Unable to contact", "timed out", "not answering")):
                raise
            reason = f"it could not be queued again. {error}"
            state = {"status": FAILED, "reason": reason, "cause": "not_queued", "ended": time.time()}
            write_json(attempt.state_file, {"format": records.FORMAT, **state})
            return None


def pause_after(attempts: list[dict[str, Any]]) -> int:
    quick = 0
    for attempt in reversed(attempts):
        started, ended = (datetime.fromisoformat(attempt[key] or "1970-01-01T00:00Z") for key in ("started", "ended"))
        if attempt["cause"] == "preempted" or (attempt["started"] and (ended - started).total_seconds() >= _QUICK):
            break
        quick += 1
    return min(_LONGEST_PAUSE, 1 << quick) if quick > 2 else 0


def _release(record: Record, slurm_id: str, statuses: dict[str, str]) -> None:
    if not (awaited := (read_json(record.marker) or {}).get("after")):
        return
    unknown = [Record.of(name) for name in awaited if name not in statuses]
    statuses |= {job["id"]: job["status"] for job in status.describe([r for r in unknown if r.folder.is_dir()])}
    left = [name for name in awaited if statuses.get(name) != COMPLETED and not record.had(name).exists()]
    if lost := next((name for name in left if name not in statuses or statuses[name] in FINAL), None):
        cancel(record, 0, f"it waited for {lost}, which ended as {statuses.get(lost, 'deleted')}")
        dequeue([record])
        return
    if not left:
        slurm.call("scontrol", "release", slurm_id)
    if left != awaited:
        write_json(record.marker, {"after": left})
