"""All of a user's jobs. Reading a record takes ten file operations, so the summaries of settled jobs are kept.

The file is only a cache. Its first line has the runtime that wrote it and a checksum, and each other one a summary.
"""

import json
import os
import zlib
from collections.abc import Collection
from pathlib import Path

from tpi.errors import NotFound
from tpi.files import write_atomic
from tpi.formats import layout
from tpi.node.jobs import job_state, records, status
from tpi.node.jobs.records import FINAL, Record


def _file() -> Path:
    return layout.UPLOADS / records.current_user() / "summaries"


def _heading(body: bytes) -> bytes:
    return b"%b %d" % (Path(__file__).resolve().parents[3].name.encode(), zlib.crc32(body))


def _read_cache() -> dict[bytes, bytes]:
    """Each summary, by its job's id and stamp."""
    try:
        heading, _, body = _file().read_bytes().partition(b"\n")
    except OSError:  # There is none yet. Whatever else is wrong, the records can be read instead.
        return {}
    return dict(line.split(b"\t") for line in body.splitlines()) if heading == _heading(body) else {}


def _write_cache(summaries: dict[bytes, bytes]) -> None:
    body = b"".join(b"%b\t%b\n" % entry for entry in summaries.items())
    try:
        write_atomic(_file(), _heading(body) + b"\n" + body, mode=0o600, durable=False)
    except OSError:  # The disk is full.
        _file().unlink(missing_ok=True)


def _keys(folder: Path) -> dict[str, bytes]:
    """Each job's key in the cache: its id and a stamp of job.json, which an edit changes."""
    keys = {}
    for job in filter(records.JOB_ID.fullmatch, os.listdir(folder)):
        try:
            found = os.stat(f"{folder}/{job}/job.json")
        except (FileNotFoundError, NotADirectoryError):  # Deleted meanwhile, or no record.
            continue
        keys[job] = b"%b %d-%d" % (job.encode(), found.st_ino, found.st_mtime_ns)
    return keys


def own_jobs() -> list[bytes]:
    """The status of each of the current user's jobs, as JSON."""
    folder = layout.JOBS / records.current_user()
    keys, before = _keys(folder), _read_cache()
    settled, others = {key: before[key] for key in keys.values() if key in before}, []
    for found in job_state.examine([Record(folder / job) for job, key in keys.items() if key not in before]):
        try:
            job = status.summary(found)
        except NotFound:  # Deleted meanwhile.
            continue
        encoded = json.dumps(job, separators=(",", ":")).encode()
        # The status of a job that goes to the archive first depends on that too.
        if job["status"] in FINAL and found.is_settled and not job["teardown"]:
            settled[keys[job["id"]]] = encoded
        else:
            others.append(encoded)
    if settled.keys() != before.keys():
        _write_cache(settled)
    return [*settled.values(), *others]


def forget(jobs: Collection[str]) -> None:
    """Take deleted jobs out of the cache, so that nothing is left of them."""
    if kept := _read_cache():
        _write_cache({key: summary for key, summary in kept.items() if key.split()[0].decode() not in jobs})
