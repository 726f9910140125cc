"""Copying finished jobs and homes to the archive bucket, and reading them back to be sure.

Their owners' processes read the files. Root, who alone has the bucket's keys, only passes the bytes on.
docs/architecture.md has the layout.
"""

import io
import json
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from tpi import text
from tpi.errors import TpiError
from tpi.files import locked, read_json, write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node.daemon.private_bucket import Bucket
from tpi.node.jobs import archive_status, maintenance, records, unsaved_data
from tpi.node.jobs.extra_files import HOME
from tpi.node.jobs.unsaved_data import as_owner
from tpi.node.slurm import ledger

FORMAT = 1
_TRIES = 3
_LOOK_EVERY = 300  # Also whenever a job has ended.
_LEDGER_FOR_A_SECOND = 250_000  # A look takes longer with each past job, so it is followed by a second per thousand.
_SUMMARIES = layout.KEYS / "archived"  # Titles and commands are private, unlike the fact that a job is saved.


def _unsaved(cluster: Descriptor) -> Iterator[tuple[str, str, int]]:
    """The owner, id and size of each finished job that this archive lacks."""
    for user in unsaved_data.users():
        due = [job for job in unsaved_data.jobs_of(user) if not archive_status.has(cluster, user, job)]
        for start in range(0, len(due), 1000):
            with as_owner(user, "finished", str(layout.JOBS / user), *due[start : start + 1000]) as listed:
                lines = listed.read().decode().splitlines()
            yield from ((user, records.check_job_id(job), int(size)) for job, size in map(str.split, lines))


def _save(bucket: Bucket, user: str, job: str, size: int) -> None:
    key = f"jobs/{bucket.uuid}/{user}/{job}"
    with tempfile.TemporaryFile() as index:
        verb = ["pack", str(layout.JOBS / user / job), str(index.fileno())]
        with as_owner(user, *verb, pass_fds=[index.fileno()]) as tar:
            bucket.put(f"{key}.tar", tar, size)
        index.seek(0)
        summary = json.load(index)["job"] | {"id": job, "user": user}
        index.seek(0)
        bucket.put(f"{key}.json", index)
    for found in unsaved_data.survey(user, [job]).values():
        _save_rest(bucket, user, job, found)
    _SUMMARIES.mkdir(exist_ok=True)
    write_json(_SUMMARIES / f"{user}.{job}", summary)


def _key_of_rest(bucket: Bucket, user: str, part: str) -> str:
    return f"homes/{bucket.uuid}/{user}" if part == HOME else f"jobs/{bucket.uuid}/{user}/{part}.rest"


def _save_rest(bucket: Bucket, user: str, part: str, surveyed: unsaved_data.Summary) -> None:
    """A home, or what a job wrote beside its outputs."""
    key = _key_of_rest(bucket, user, part)
    unsaved_data.note_file(user, part).unlink(missing_ok=True)
    index: dict[str, Any] = {"format": FORMAT, "entries": [], "summary": surveyed}
    if surveyed["files"]:
        with tempfile.TemporaryFile() as file:
            with as_owner(user, "pack-rest", user, part, str(file.fileno()), pass_fds=[file.fileno()]) as tar:
                bucket.put(f"{key}.tar", tar, 2 * surveyed["tar_size"])
            file.seek(0)
            index = json.load(file)
    if part != HOME:
        bucket.put(f"{key}.json", io.BytesIO(json.dumps(index).encode()))
    unsaved_data.NOTES.mkdir(exist_ok=True)
    write_json(unsaved_data.note_file(user, part), index["summary"] | {"archive": bucket.storage, "at": time.time()})


def _publish(bucket: Bucket, cluster: Descriptor, teardown: dict[str, Any] | None = None) -> None:
    """Clients find jobs through this file, so a job counts as saved only once it is listed there."""
    jobs = [read_json(path) for path in sorted(_SUMMARIES.glob("[!.]*"))]
    contents = {"format": FORMAT, "descriptor": cluster.to_json(), "jobs": jobs, "usage": maintenance.usage_of_all()}
    homes = {user: home for user in unsaved_data.users() if (home := unsaved_data.note(cluster, user, HOME))}
    contents |= {"homes": homes, "teardown": teardown}
    bucket.put(f"clusters/{bucket.uuid}.json", io.BytesIO(json.dumps(contents).encode()))


def save_all(cluster: Descriptor, *, always: bool = True) -> None:
    """Raises unless every finished job is in the archive. `always` renews the cluster's file even if none is new."""
    with locked(layout.KEYS / "archive.lock"):
        due, saved, errors = list(_unsaved(cluster)), set[tuple[str, str]](), dict[tuple[str, str], str]()
        if not due and not always:
            return
        for attempt in range(_TRIES):
            time.sleep(attempt)
            errors, packed = {}, set()
            try:
                bucket = Bucket(cluster, "archive")
                for user, job, size in (each for each in due if each[:2] not in saved):
                    try:
                        _save(bucket, user, job, size)
                        packed.add((user, job))
                    except (TpiError, ValueError) as error:  # One damaged job must not keep the others out.
                        errors[user, job] = str(error)
                        _publish(bucket, cluster)  # If this fails too, it is the bucket.
                _publish(bucket, cluster)
                saved |= packed
            except (TpiError, OSError) as error:
                errors = {each: str(error) for each in (("", ""), *(each[:2] for each in due)) if each not in saved}
            if not errors:
                break
        for user, job, _ in due:
            (note := archive_status.file(user, job)).parent.mkdir(parents=True, exist_ok=True)
            error_now, earlier = errors.get((user, job)), archive_status.note(user, job)
            archive = cluster.archive["uuid"] if cluster.archive and not error_now else None
            # A job that has been shown as Completed stays so, as does one that has been shown as Failed.
            write_json(note, {"archive": archive, "error": earlier["error"] if earlier else error_now})
    if errors:
        jobs = text.some((job for _, job in errors if job), 2)
        raise TpiError(f"{next(iter(errors.values()))}{f' ({jobs})' * bool(jobs)}")


def save_for_destroy(cluster: Descriptor) -> None:
    """As `save_all`, but trusts no note: someone may have emptied the bucket, or given it a rule that does."""
    save_all(cluster)
    _forget_what_is_gone(cluster)
    save_all(cluster, always=False)


def _forget_what_is_gone(cluster: Descriptor) -> None:
    with locked(layout.KEYS / "archive.lock"):
        bucket = Bucket(cluster, "archive")
        present = bucket.keys(f"jobs/{bucket.uuid}") | bucket.keys(f"homes/{bucket.uuid}")
        for user in unsaved_data.users():
            jobs = [job for job in unsaved_data.jobs_of(user) if archive_status.has(cluster, user, job)]
            for job in jobs:
                if not {f"jobs/{bucket.uuid}/{user}/{job}.{suffix}" for suffix in ("tar", "json")} <= present:
                    write_json(archive_status.file(user, job), archive_status.note(user, job) | {"archive": None})
            for part in (HOME, *jobs):
                suffixes = ["tar"] if part == HOME else ["tar", "json"]
                is_there = {f"{_key_of_rest(bucket, user, part)}.{suffix}" for suffix in suffixes} <= present
                if not is_there and (unsaved_data.note(cluster, user, part) or {}).get("files"):
                    unsaved_data.note_file(user, part).unlink()


def save_everything(cluster: Descriptor, ordered_by: list[str]) -> str | None:
    """For a teardown: the jobs, then homes and working folders as they are now. Gives what could not be saved."""
    save_for_destroy(cluster)
    with locked(layout.KEYS / "archive.lock"):
        bucket, errors = Bucket(cluster, "archive"), dict[tuple[str, str], str]()
        for tries_left in reversed(range(_TRIES + 1)):  # Each look also checks that nothing changed under the last.
            found = _survey_all(cluster)
            due = [each for each, summary in found.items() if not unsaved_data.is_archived(cluster, *each, summary)]
            if not due or not tries_left:
                break
            errors = {}
            for each in due:
                try:
                    _save_rest(bucket, *each, found[each])
                except (TpiError, ValueError) as failure:
                    errors[each] = str(failure)
        for (user, part), summary in found.items():
            if summary["labels"] and (listed := read_json(file := _SUMMARIES / f"{user}.{part}")):
                write_json(file, listed | summary["labels"], durable=False)
        left_out = {job: each["left_out"] for (_, job), each in found.items() if job != HOME and each["left_out"]}
        _publish(bucket, cluster, {"for": ordered_by, "left_out": left_out})

    def named(user: str, part: str) -> str:
        return f"the home of {user}" if part == HOME else f"the folder of {part}"

    if due:
        error = errors.get(due[0])
        return f"saving {named(*due[0])} failed: {error}" if error else f"{named(*due[0])} kept changing"
    for each, summary in found.items():
        if summary["unreadable"]:
            return f"{named(*each)} has what its owner cannot read: {text.some(summary['unreadable'], 2)}"
    return None


def _survey_all(cluster: Descriptor) -> dict[tuple[str, str], unsaved_data.Summary]:
    found: dict[tuple[str, str], unsaved_data.Summary] = {}
    for user in unsaved_data.users():
        parts = [HOME, *(job for job in unsaved_data.jobs_of(user) if archive_status.has(cluster, user, job))]
        found |= {(user, part): summary for part, summary in unsaved_data.survey(user, parts).items()}
    return found


def remove(user: str, jobs: list[str]) -> None:
    cluster = Descriptor.read(layout.DESCRIPTOR)
    with locked(layout.KEYS / "archive.lock"):
        jobs = [
            job for job in jobs if (_SUMMARIES / f"{user}.{job}").exists() or archive_status.has(cluster, user, job)
        ]
        if not jobs:
            return
        bucket = Bucket(cluster, "archive")
        for job in jobs:
            (_SUMMARIES / f"{user}.{job}").unlink(missing_ok=True)
        _publish(bucket, cluster)
        for job in jobs:
            with bucket.rclone("delete", f"jobs/{bucket.uuid}/{user}", f"--include=/{job}.*"):
                pass
            archive_status.file(user, job).unlink(missing_ok=True)
            unsaved_data.note_file(user, job).unlink(missing_ok=True)


class Archiver:
    def __init__(self) -> None:
        self._seen: tuple[object, ...] = ()
        self._looked = 0.0

    def look(self, cluster: Descriptor) -> None:
        if cluster.archive:
            is_rested = time.time() - self._looked >= (ended := ledger.size()) // _LEDGER_FOR_A_SECOND
            if is_rested and (now := (cluster.archive["uuid"], ended, time.time() // _LOOK_EVERY)) != self._seen:
                self._seen = now
                try:
                    save_all(cluster, always=False)
                finally:
                    self._looked = time.time()
