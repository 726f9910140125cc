"""Copying finished jobs and homes to the archive bucket, and reading them back to be sure.

Their owners' processes read the files. Root, who alone has the bucket's keys, only passes the bytes on.
`tpi.formats.archive` has what is stored.
"""

import io
import json
import logging
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, TypedDict

from tpi import text
from tpi.errors import TpiError
from tpi.files import locked, write_json
from tpi.formats import layout, parsing
from tpi.formats.archive import (
    FORMAT,
    ArchivedTeardown,
    ArchiveNote,
    ClusterIndex,
    ExtraFilesIndex,
    ExtraFilesNote,
    ExtraFilesSummary,
)
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_status import Job, salvage, with_sound_values, without_record
from tpi.formats.parsing import Damaged
from tpi.node.jobs import archive_status, maintenance, records, unsaved_data
from tpi.node.jobs.extra_files import HOME
from tpi.node.jobs.unsaved_data import as_owner
from tpi.node.slurm import ledger
from tpi.node.storage.private_bucket import Bucket

log = logging.getLogger(__name__)

_TRIES = 3
_LOOK_EVERY = 300  # Also whenever a job has ended.
_LEDGER_FOR_A_SECOND = 250_000  # A look takes longer with each past job, so it is followed by a second per thousand.
_SUMMARIES = layout.KEYS / "archived"  # Titles and commands are private, unlike the fact that a job is saved.


class _Part(NamedTuple):
    """A job of one user's, or their home."""

    user: str
    name: str  # The job's id, or HOME.

    def __str__(self) -> str:
        return f"the home of {self.user}" if self.name == HOME else f"the folder of {self.name}"


class _IndexedJob(TypedDict):
    """The part of a JobIndex that goes into the cluster's index."""

    job: Job


def _locked() -> AbstractContextManager[None]:
    return locked(layout.KEYS / "archive.lock")


def _summary_file(job: _Part) -> Path:
    return _SUMMARIES / f"{job.user}.{job.name}"


def _read_summary(file: Path) -> Job:
    """What is sound of a job's summary. However little that is, the job is listed, so that it can be pulled."""
    try:
        return salvage(parsing.read(object, file), file)
    except Damaged as error:
        log.warning("%s", error)
    user, _, job = file.name.rpartition(".")
    return {**without_record(job, user, records.FAILED), "reason": "its summary is damaged"}


def _job_key(bucket: Bucket, job: _Part) -> str:
    return f"jobs/{bucket.cluster_uuid}/{job.user}/{job.name}"


def _extra_files_key(bucket: Bucket, part: _Part) -> str:
    return f"homes/{bucket.cluster_uuid}/{part.user}" if part.name == HOME else f"{_job_key(bucket, part)}.rest"


def _unsaved_jobs(cluster: Descriptor) -> Iterator[tuple[_Part, int]]:
    """Each finished job that this archive lacks, with its size."""
    for user in unsaved_data.users():
        due = [job for job in unsaved_data.jobs_of(user) if not archive_status.has(cluster, user, job)]
        for start in range(0, len(due), 1000):
            with as_owner(user, "finished", str(layout.JOBS / user), *due[start : start + 1000]) as listed:
                lines = listed.read().decode().splitlines()
            yield from ((_Part(user, records.check_job_id(job)), int(size)) for job, size in map(str.split, lines))


def _archived_jobs(cluster: Descriptor, user: str) -> list[str]:
    return [job for job in unsaved_data.jobs_of(user) if archive_status.has(cluster, user, job)]


def _save_job(bucket: Bucket, job: _Part, size: int) -> None:
    key = _job_key(bucket, job)
    with tempfile.TemporaryFile() as index:
        verb = ["pack", str(layout.JOBS / job.user / job.name), str(index.fileno())]
        with as_owner(job.user, *verb, pass_fds=[index.fileno()]) as tar:
            bucket.put(f"{key}.tar", tar, size)
        index.seek(0)
        summary = parsing.loads(_IndexedJob, index.read(), "Its index")["job"]
        index.seek(0)
        bucket.put(f"{key}.json", index)
    for surveyed in unsaved_data.survey(job.user, [job.name]).values():
        _save_extra_files(bucket, job, surveyed)
    _SUMMARIES.mkdir(exist_ok=True)
    summary["id"], summary["user"] = job.name, job.user  # The owner could have put any in the index.
    write_json(_summary_file(job), summary)


def _save_extra_files(bucket: Bucket, part: _Part, surveyed: ExtraFilesSummary) -> None:
    """Save a home, or what a job wrote beside its outputs."""
    key = _extra_files_key(bucket, part)
    unsaved_data.note_file(*part).unlink(missing_ok=True)
    index = ExtraFilesIndex(format=FORMAT, entries=[], summary=surveyed)
    if surveyed["files"]:
        with tempfile.TemporaryFile() as file:
            with as_owner(part.user, "pack-rest", *part, str(file.fileno()), pass_fds=[file.fileno()]) as tar:
                bucket.put(f"{key}.tar", tar, 2 * surveyed["tar_size"])
            file.seek(0)
            index = parsing.loads(ExtraFilesIndex, file.read(), "Its index")
    if part.name != HOME:
        bucket.put(f"{key}.json", io.BytesIO(json.dumps(index).encode()))
    unsaved_data.NOTES.mkdir(exist_ok=True)
    note: ExtraFilesNote = {**index["summary"], "archive": bucket.storage_uuid, "at": time.time()}
    write_json(unsaved_data.note_file(*part), note)


def _publish(bucket: Bucket, cluster: Descriptor, teardown: ArchivedTeardown | None = None) -> None:
    """Write the cluster's index. Clients find jobs through it, so a job counts as saved only once it is there."""
    index = ClusterIndex(
        format=FORMAT,
        descriptor=cluster.to_json(),
        jobs=[_read_summary(path) for path in sorted(_SUMMARIES.glob("[!.]*"))],
        usage=maintenance.usage_of_all(),
        homes={user: home for user in unsaved_data.users() if (home := unsaved_data.note(cluster, user, HOME))},
        teardown=teardown,
    )
    bucket.put(f"clusters/{bucket.cluster_uuid}.json", io.BytesIO(json.dumps(index).encode()))


def save_all(cluster: Descriptor, *, always: bool = True) -> None:
    """Save every finished job that the archive lacks, or raise. `always` renews the index even if none is new."""
    with _locked():
        due = dict(_unsaved_jobs(cluster))
        if not due and not always:
            return
        bucket_error, errors = _save_jobs(cluster, due)
        for job in due:
            _note_outcome(cluster, job, errors.get(job))
    if errors:
        first, jobs = next(iter(errors.values())), text.some((job.name for job in errors), 2)
        raise TpiError(f"{first} ({jobs})")
    if bucket_error is not None:
        raise TpiError(bucket_error)


def _save_jobs(cluster: Descriptor, sizes: dict[_Part, int]) -> tuple[str | None, dict[_Part, str]]:
    """Try a few times. Gives the bucket's error, if that failed the last try, and why each job is still unsaved."""
    left = dict(sizes)
    for attempt in range(_TRIES):
        time.sleep(attempt)
        bucket_error, errors = None, {}
        try:
            bucket = Bucket(cluster, "archive")
            for job, size in left.items():
                try:
                    _save_job(bucket, job, size)
                except TpiError as error:  # One damaged job must not keep the others out.
                    errors[job] = str(error)
                    _publish(bucket, cluster)  # If this fails too, it is the bucket.
            _publish(bucket, cluster)
        except (TpiError, OSError) as error:
            bucket_error = str(error)
            errors = dict.fromkeys(left, bucket_error)
        left = {job: left[job] for job in errors}
        if not errors and bucket_error is None:
            break
    return bucket_error, errors


def _note_outcome(cluster: Descriptor, job: _Part, error: str | None) -> None:
    """A job that has been shown as Completed stays so, as does one that has been shown as Failed."""
    assert cluster.archive
    file, earlier = archive_status.file(*job), archive_status.note(*job)
    file.parent.mkdir(parents=True, exist_ok=True)
    archive = cluster.archive["uuid"] if error is None else None
    write_json(file, ArchiveNote(archive=archive, error=earlier["error"] if earlier else error))


def save_for_destroy(cluster: Descriptor) -> None:
    """As `save_all`, but trusts no note: someone may have emptied the bucket, or given it a rule that does."""
    save_all(cluster)
    _forget_what_is_gone(cluster)
    save_all(cluster, always=False)


def _forget_what_is_gone(cluster: Descriptor) -> None:
    with _locked():
        bucket = Bucket(cluster, "archive")
        present = bucket.keys(f"jobs/{bucket.cluster_uuid}") | bucket.keys(f"homes/{bucket.cluster_uuid}")

        def has(key: str, part: _Part) -> bool:
            return f"{key}.tar" in present and (part.name == HOME or f"{key}.json" in present)

        for user in unsaved_data.users():
            jobs = [_Part(user, job) for job in _archived_jobs(cluster, user)]
            for job in jobs:
                if not has(_job_key(bucket, job), job) and (note := archive_status.note(*job)):
                    write_json(archive_status.file(*job), note | {"archive": None})
            for part in (_Part(user, HOME), *jobs):
                if not has(_extra_files_key(bucket, part), part):
                    saved = unsaved_data.note(cluster, *part)
                    if saved and saved["files"]:
                        unsaved_data.note_file(*part).unlink()


def save_everything(cluster: Descriptor, ordered_by: list[str]) -> str | None:
    """For a teardown: save the jobs, then homes and working folders as they are now. Gives what could not be saved."""
    unsaved_jobs = None
    try:
        save_for_destroy(cluster)
    except TpiError as error:  # That stops the teardown, but must not keep anyone's home out of the archive.
        unsaved_jobs = error
    with _locked():
        bucket, errors = Bucket(cluster, "archive"), dict[_Part, str]()
        for tries_left in reversed(range(_TRIES + 1)):  # Each survey also checks that nothing changed under the last.
            found = _survey_all(cluster)
            due = [part for part, summary in found.items() if not unsaved_data.is_archived(cluster, *part, summary)]
            if not due or not tries_left:
                break
            errors = {}
            for part in due:
                try:
                    _save_extra_files(bucket, part, found[part])
                except TpiError as error:
                    log.warning("Saving %s failed: %s", part, error)
                    errors[part] = str(error)
        for part, summary in found.items():
            if summary["labels"] and (file := _summary_file(part)).exists():
                write_json(file, with_sound_values(Job, _read_summary(file), summary["labels"]), durable=False)
        if unsaved_jobs:
            _publish(bucket, cluster)
            raise unsaved_jobs
        left_out = {
            part.name: each["left_out"] for part, each in found.items() if part.name != HOME and each["left_out"]
        }
        _publish(bucket, cluster, {"for": ordered_by, "left_out": left_out})

    if due:
        return f"saving {due[0]} failed: {errors[due[0]]}" if due[0] in errors else f"{due[0]} kept changing"
    for part, summary in found.items():
        if summary["unreadable"]:
            return f"{part} has what its owner cannot read: {text.some(summary['unreadable'], 2)}"
    return None


def _survey_all(cluster: Descriptor) -> dict[_Part, ExtraFilesSummary]:
    return {
        _Part(user, name): summary
        for user in unsaved_data.users()
        for name, summary in unsaved_data.survey(user, [HOME, *_archived_jobs(cluster, user)]).items()
    }


def remove(cluster: Descriptor, user: str, ids: list[str]) -> None:
    """Delete those of a user's jobs from the archive that it has."""
    with _locked():
        asked = [_Part(user, job) for job in ids]
        jobs = [job for job in asked if _summary_file(job).exists() or archive_status.has(cluster, *job)]
        if not jobs:
            return
        bucket = Bucket(cluster, "archive")
        for job in jobs:
            _summary_file(job).unlink(missing_ok=True)
        _publish(bucket, cluster)
        for job in jobs:
            with bucket.rclone("delete", f"jobs/{bucket.cluster_uuid}/{user}", f"--include=/{job.name}.*"):
                pass
            archive_status.file(*job).unlink(missing_ok=True)
            unsaved_data.note_file(*job).unlink(missing_ok=True)


class Archiver:
    """Saves jobs as they end."""

    def __init__(self) -> None:
        self._seen: tuple[str, int, float] | None = None
        self._looked_at = 0.0

    def save_new_jobs(self, cluster: Descriptor) -> None:
        if not cluster.archive:
            return
        ledger_size = ledger.size()
        now = cluster.archive["uuid"], ledger_size, time.time() // _LOOK_EVERY
        if now != self._seen and time.time() - self._looked_at >= ledger_size // _LEDGER_FOR_A_SECOND:
            self._seen = now
            try:
                save_all(cluster, always=False)
            finally:
                self._looked_at = time.time()
