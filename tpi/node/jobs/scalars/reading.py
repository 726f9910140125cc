"""Reading a job's scalars. Its folder `scalars/` is a cache, with how far each file has been read and what it had.

A cached file's first line has the runtime that wrote it and a checksum, so the rest needs no checking.
"""

import functools
import hashlib
import json
import logging
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple, NotRequired, TypedDict

from tpi import text
from tpi.errors import TpiError
from tpi.files import CHUNK, write_atomic
from tpi.formats.job_status import Job
from tpi.formats.scalars import Scalars, ScalarSummary, SummariesReply, SummariesRequest
from tpi.node.jobs import credentials, job_secrets, masking, status
from tpi.node.jobs.records import FINAL, Record
from tpi.node.jobs.save_outputs import ENTRY_ERRORS
from tpi.node.jobs.scalars import event_files, finding, merging, names
from tpi.node.jobs.scalars.curves import Curve, points_each
from tpi.node.jobs.scalars.sources import MOST_TAGS, Source, key_of
from tpi.node.jobs.workdirs import WorkingFolder

log = logging.getLogger(__name__)

SECONDS = 3  # That one request spends on reading.
_SECONDS_FOR_THE_ARCHIVE = 20
_MOST_FILES, _MOST_CURVES = 500, 20_000  # Of a working folder, and of all of a job's files.
_CLOCKS_DIFFER = 60  # Seconds, at most, between a cluster's nodes.
_JOBS_AT_ONCE = 200
_RUNTIME = Path(__file__).resolve().parents[4].name


def _heading(body: bytes) -> bytes:
    return b"%b %d" % (os.fsencode(_RUNTIME), zlib.crc32(body))


def _cached(record: Record, name: str) -> bytes | None:
    try:
        heading, _, body = (record.folder / "scalars" / name).read_bytes().partition(b"\n")
    except OSError:  # There is none yet. Whatever else is wrong, the job's files can be read instead.
        return None
    return body if heading == _heading(body) else None


def _cache(record: Record, name: str, value: object) -> None:
    body = json.dumps(value, separators=(",", ":"), default=vars).encode()
    try:
        (record.folder / "scalars").mkdir(exist_ok=True)
        write_atomic(record.folder / "scalars" / name, _heading(body) + b"\n" + body, mode=0o600, durable=False)
    except OSError as error:  # The disk is full, or the job has been deleted.
        log.warning("The scalars of %s were not cached: %s", record.id, error)


class _Lineage(TypedDict):
    """Part of job.json."""

    created: float
    resumes: NotRequired[str]


class _File(NamedTuple):
    place: Path
    work: WorkingFolder | None  # None for a log.
    path: str  # Within that folder.
    rank: int
    attempt: int = 0


class _Reading:
    """All that has been read of one job, and one request's time to read on."""

    def __init__(self, job: Job, record: Record, seconds: float) -> None:
        self._job, self._record, self._deadline = job, record, time.monotonic() + seconds
        self.sources: dict[str, Source] = {}
        self.unread, self._has_read = 0, False
        self._saw_all_folders, self._saw_all_files, self.is_final = True, True, False
        if body := _cached(record, "progress"):
            stored, self._saw_all_folders, self._saw_all_files, self.is_final = json.loads(body)
            for key, source in stored.items():
                source["curves"] = {name: Curve(**curve) for name, curve in source["curves"].items()}
                self.sources[key] = Source(**source)

    def catch_up(self) -> None:
        if self.is_final:
            return
        before, self.sources, count = self.sources, {}, 0
        self._saw_all_folders = self._saw_all_files = True
        for found in self._files():
            if count >= _MOST_CURVES:
                self._saw_all_files = False
                break
            key = key_of(os.path.relpath(found.place, self._record.folder))
            try:
                with open(os.open(found.place, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                    self.sources[key] = self._read(found, file, before.get(key), count)
            except OSError as error:
                if error.errno not in ENTRY_ERRORS:  # Else the job has removed or closed it.
                    raise
            else:
                count += len(self.sources[key].curves)
        self.is_final = self._job["status"] in FINAL and not self.unread
        if self.is_final or self._has_read:
            for source in self.sources.values():
                for curve in source.curves.values():
                    curve.thin(points_each(count))
            progress = [self.sources, self._saw_all_folders, self._saw_all_files, self.is_final]
            _cache(self._record, "progress", progress)

    def _files(self) -> Iterator[_File]:
        """Independent workers have a folder each."""
        for rank, folder in self._record.work_folders().items():
            work, (paths, is_whole) = WorkingFolder(self._record, rank), finding.find(folder)
            if len(paths) > _MOST_FILES:
                paths = [path for path in paths if _may_be_written(work, path)]
            self._saw_all_folders &= is_whole
            self._saw_all_files &= len(paths) <= _MOST_FILES
            yield from (_File(folder / path, work, path, finding.rank_of(path)) for path in paths[:_MOST_FILES])
        for attempt in self._record.attempts():
            yield from (_File(attempt.log(rank), None, "", rank, attempt.number) for rank in attempt.ranks())

    def _read(self, found: _File, file: IO[bytes], source: Source | None, others: int) -> Source:
        seen = os.fstat(file.fileno())  # Opening it has made an NFS client look again.
        stamp = f"{seen.st_size} {seen.st_mtime_ns}"
        if source and source.stamp == stamp:
            return source
        if not source or not source.is_continued_by(file):
            source = self._begin(found, file, seen)
        if source.kind == "json":
            source.order = seen.st_mtime
        is_late, self._has_read = self._has_read and time.monotonic() >= self._deadline, True
        if not is_late and source.read(file, seen.st_size, self._deadline, self._mask, others):
            source.stamp = stamp
        else:
            self.unread += seen.st_size - source.offset
        return source

    def _begin(self, found: _File, file: IO[bytes], seen: os.stat_result) -> Source:
        if not found.work:
            return Source("printed", None, "", found.rank, needs_steps=True, order=found.attempt)
        name = self._mask(f"node-{found.work.rank}/{found.path}" if found.work.rank else found.path)
        kind, needs_steps = finding.kind_of(found.path) or "json", not finding.is_named_for_scalars(found.path)
        source = Source(kind, name, finding.run_of(name), found.rank, needs_steps)
        source.order = (kind == "events" and event_files.began(file)) or seen.st_mtime
        is_old = source.order < self._oldest or found.work.is_borrowed(found.path)  # A download's, or an input's.
        foreign = seen.st_size if is_old else found.work.inputs.size_before_appending(found.path, file)
        source.skip(file, _pushed_part(found.work, found.path, file, seen) or foreign)
        return source

    @functools.cached_property
    def _oldest(self) -> float:
        """The time before which nothing is this job's. One that resumes another goes on with its curves."""
        job = self._record.read(_Lineage)
        try:
            while "resumes" in job:
                job = Record.of(job["resumes"]).read(_Lineage)
        except TpiError:  # It has been deleted.
            return 0
        return job["created"] - _CLOCKS_DIFFER

    @functools.cached_property
    def _masker(self) -> masking.Masker:
        return job_secrets.masker_of(self._record)

    def _mask(self, name: str) -> str:
        """A job's secrets go when it ends. Then only what is plainly one can be masked."""
        name = self._masker.text(name.encode(errors="backslashreplace").decode())
        for value in credentials.values_in(b"- " + name.encode()):
            name = name.replace(os.fsdecode(value), masking.MASK.decode())
        return name

    def warnings(self) -> list[str]:
        crowded = [source.file or "its log" for source in self.sources.values() if source.has_more_tags]
        found = []
        if not (self._saw_all_files and (self._saw_all_folders or any(s.curves for s in self.sources.values()))):
            found.append(f"Job {self._record.id} has too many files to search them all for scalars.")
        if crowded:
            found.append(f"Beyond {MOST_TAGS} scalars, only losses and scores are read of {text.some(crowded, 2)}.")
        return found


def _may_be_written(work: WorkingFolder, path: str) -> bool:
    pushed = work.pushed.get(path)
    try:
        return not pushed or os.stat(work.place(path)).st_mtime_ns > (pushed.mtime_ns or 0)
    except OSError:  # The job has removed it.
        return False


def _pushed_part(work: WorkingFolder, path: str, file: IO[bytes], seen: os.stat_result) -> int:
    """How many of a file's first bytes were pushed, such as an earlier job's results to which this one appends."""
    if not (pushed := work.pushed.get(path)) or not pushed.is_file or seen.st_size < pushed.size:
        return 0
    if seen.st_size == pushed.size and pushed.mtime_ns is not None:  # A job may write the same results again.
        return pushed.size if seen.st_mtime_ns <= pushed.mtime_ns else 0
    digest = hashlib.sha256()
    for start in range(0, pushed.size, CHUNK):
        digest.update(os.pread(file.fileno(), min(CHUNK, pushed.size - start), start))
    return pushed.size if digest.hexdigest() == pushed.digest else 0


def of(job: Job, record: Record, *, points: int | None = None, seconds: float | None = None) -> Scalars:
    """A job's scalars, as far as they can be read in this time. Nothing that is wrong with them is an error."""
    reading = _Reading(job, record, SECONDS if seconds is None else seconds)
    try:
        reading.catch_up()
    except (TpiError, OSError) as error:
        return Scalars(scalars=[], unread=0, warnings=[f"The scalars of job {record.id} cannot be read. {error}"])
    scalars = merging.scalars(reading.sources.values(), points)
    if reading.is_final and not _cached(record, "summary"):
        _cache(record, "summary", list(map(merging.summary, scalars)))
    return Scalars(scalars=scalars, unread=reading.unread, warnings=reading.warnings())


def for_the_archive(job: Job, record: Record) -> Scalars:
    """There is no next request, and a teardown waits for this one."""
    found = of(job, record, seconds=_SECONDS_FOR_THE_ARCHIVE)
    if found["unread"]:
        lacking = text.size(found["unread"])
        found["warnings"].append(f"Job {record.id} was archived before the last {lacking} of its scalars were read.")
    return found | {"unread": 0}


def reply_with(summaries: Iterable[tuple[str, list[ScalarSummary]]], like: str) -> SummariesReply:
    """The reply about these jobs."""
    reply, found = SummariesReply(summaries={}, names=[], unread=[], warnings=[]), set[str]()
    is_wanted: Callable[[str], bool] = functools.cache(functools.partial(names.could_mean, like))
    for job, scalars in summaries:
        reply["summaries"][job] = [scalar for scalar in scalars if is_wanted(scalar["name"])]
        found.update(scalar["name"] for scalar in scalars)
    return reply | {"names": sorted(found)}


def summaries(request: SummariesRequest) -> SummariesReply:
    """Of those jobs that the current user has. One that has ended costs one small file, once it has been read."""
    unread, warnings, deadline = list[str](), list[str](), time.monotonic() + SECONDS

    def each_job() -> Iterator[tuple[str, list[ScalarSummary]]]:
        others = []
        for record in map(Record.of, request["ids"]):
            if body := _cached(record, "summary"):
                yield record.id, json.loads(body)
            elif record.folder.is_dir():
                others.append(record)
        unread.extend(record.id for record in others[_JOBS_AT_ONCE:])
        for number, job in enumerate(status.describe(others[:_JOBS_AT_ONCE])):
            if number and time.monotonic() >= deadline:
                unread.append(job["id"])
                continue
            found = of(job, Record.of(job["id"]), points=1, seconds=deadline - time.monotonic())
            warnings.extend(found["warnings"])
            if found["unread"]:
                unread.append(job["id"])
            yield job["id"], list(map(merging.summary, found["scalars"]))

    return reply_with(each_job(), request["like"]) | {"unread": unread, "warnings": warnings}
