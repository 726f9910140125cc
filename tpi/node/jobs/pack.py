"""A finished job, its rest or a home as a tar file, made by its owner, with an index of where each part lies."""

import contextlib
import hashlib
import itertools
import json
import os
import re
import stat
import sys
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from tpi import text
from tpi.errors import NotFound, TpiError
from tpi.files import CHUNK, permit, reachable, read_json, readlink, walk
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node.jobs import events, extra_files, job_secrets, job_state, outputs, records, status, upload_cache
from tpi.node.jobs.records import FINAL, Attempt, Record
from tpi.node.metering import usage
from tpi.node.rpc import history, monitoring

FORMAT = 1


def finished(folder: str, *names: str) -> None:
    """Prints a line for each of these jobs that has ended: its id, and no less than the size of its tar file."""
    for found in job_state.examine([Record(Path(folder, name)) for name in names]):
        size = 0
        with contextlib.suppress(TpiError, OSError, ValueError):  # Packing a damaged record says what is wrong.
            if status.summary(found, being_saved=True)["status"] not in FINAL:
                continue
            for path, entry in walk(found.record.folder):
                with contextlib.suppress(OSError):
                    size += entry.stat().st_size + 4 * len(path) + 2048
            size += sum(each + 2048 for _, each, _ in upload_cache.contents(found.record.manifest))
        print(found.record.id, size)


def survey(user: str, *parts: str) -> None:
    """Prints a line for each of these rests, with its summary."""
    for part in parts:
        with contextlib.suppress(NotFound):
            print(json.dumps([part, extra_files.find(user, part, unlock=True).summary()]))


def glance(deadline: str, user: str, *parts: str) -> None:
    """As `survey`, until that time, and with no change to any file's mode."""
    for part in itertools.takewhile(lambda _: time.time() < float(deadline), parts):
        with contextlib.suppress(NotFound):
            print(json.dumps([part, extra_files.find(user, part, unlock=False, deadline=float(deadline)).summary()]))


class _Tar:
    def __init__(self) -> None:
        self._size = 0

    def _write(self, data: bytes) -> None:
        sys.stdout.buffer.write(data)
        self._size += len(data)

    def begin(self, member: tarfile.TarInfo) -> int:
        """Gives the offset of its content."""
        self._write(member.tobuf(errors="surrogateescape"))
        return self._size

    def fill(self, file: IO[bytes], size: int) -> str | None:
        """Gives the SHA-256, or None if the file has shrunk. Zeros then keep the later members in their places."""
        digest, end = hashlib.sha256(), self._size + size
        while data := file.read(min(CHUNK, end - self._size)):
            digest.update(data)
            self._write(data)
        is_whole = self._size == end
        while self._size < end:
            self._write(bytes(min(CHUNK, end - self._size)))
        self._write(bytes(-self._size % tarfile.BLOCKSIZE))
        return digest.hexdigest() if is_whole else None

    def add(self, name: str, path: Path, entry: dict[str, Any] = {}) -> dict[str, Any]:  # noqa: B006
        """Gives the entry with `from`, the file's offset. A file that has a checksum must match it."""
        member = tarfile.TarInfo(name)
        if "link" in entry:
            member.type, member.linkname = tarfile.SYMTYPE, entry["link"]
            self.begin(member)
            return entry
        with reachable(path) as short, open(short, "rb", buffering=0) as file:
            found = os.fstat(file.fileno())
            member.size, member.mtime = found.st_size, int(found.st_mtime)
            member.mode = 0o755 if entry.get("executable") else 0o644
            offset, digest = self.begin(member), self.fill(file, member.size)
        if not digest or entry.get("sha256", digest) != digest:
            raise TpiError(f"{text.path(name)} has changed since the job ended")
        return entry | {"from": offset, "size": member.size}

    def close(self) -> None:
        self._write(bytes(2 * tarfile.BLOCKSIZE))
        sys.stdout.buffer.flush()


def pack(folder: str, index_descriptor: str) -> None:
    """The tar file goes to standard output, and then the index to the other descriptor."""
    record, tar = Record(Path(folder)), _Tar()
    (found,) = job_state.examine([record])
    job = outputs.with_written(status.summary(found, being_saved=True))
    usage.add_costs([job])
    for path in (record.job_file, *sorted(record.folder.glob("attempts/*/[!.]*.json*"))):
        tar.add(str(path.relative_to(record.folder)), path)
    logs, metrics = (
        {
            f"{attempt.number}/{rank}": tar.add(str(file.relative_to(record.folder)), file)
            for attempt in record.attempts()
            for rank in attempt.ranks()
            if (file := of(attempt, rank)).exists()
        }
        for of in (Attempt.log, Attempt.metrics)
    )
    saved, source = outputs.listing(record, []), history.listing(record, [])
    _leave_out_credentials(record, saved, source)
    for name, listing, area in (
        ("outputs", saved, record.outputs if saved["area"] == "outputs" else record.folder),
        ("source", source, upload_cache.Cache(record.user).folder),
    ):
        listing["entries"] = [
            tar.add(f"{name}/{entry['path']}", area / entry.get("from", entry["path"]), entry)
            for entry in listing["entries"]
        ]
    tar.close()
    sweep = job["sweep"] and read_json(record.folder.with_name(f"{records.check_id(job['sweep']['id'])}.json"))
    index = {"format": FORMAT, "job": job, "record": record.job(), "sweep": sweep, "logs": logs}
    index |= {"metrics": metrics, "events": events.timeline(job, record)}
    index["workers"] = monitoring.workers_of(job, record, Descriptor.read(layout.DESCRIPTOR))
    with open(int(index_descriptor), "w") as pipe:
        json.dump(index | {"outputs": saved, "source": source}, pipe)


def _leave_out_credentials(record: Record, saved: dict[str, Any], source: dict[str, Any]) -> None:
    """Those that an earlier release kept in the snapshot, and that a broad pattern then saved as they were pushed."""
    old = job_secrets.in_old_snapshot(record)
    pushed = {(path, entry[3]) for path, entry in old.items()}
    for listing in (saved, source):
        listing["entries"] = [
            entry for entry in listing["entries"] if (entry["path"], entry.get("sha256")) not in pushed
        ]
    source |= {"screened": True, "credential_files": job_secrets.paths_of(record) or list(old)}


def pack_rest(user: str, part: str, index_descriptor: str) -> None:
    """As `pack`. A file that has gone or shrunk is not in the index, so the fingerprint tells that it is lacking."""
    found, tar, entries = extra_files.find(user, part, unlock=True), _Tar(), []
    packed: dict[tuple[int, int], dict[str, Any]] = {}  # By inode, for hard links.
    for name, (place, seen) in list(found.entries.items()):
        member = tarfile.TarInfo(f"./{name}")
        member.mode, member.mtime, member.uname = stat.S_IMODE(seen.st_mode), int(seen.st_mtime), user
        member.uid = member.gid = os.getuid()
        try:
            if stat.S_ISDIR(seen.st_mode):
                member.type = tarfile.DIRTYPE
                tar.begin(member)
            elif stat.S_ISLNK(seen.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, readlink(place)
                tar.begin(member)
                entries.append({"path": name, "link": _as_pulled(name, member.linkname, layout.JOBS / user / part)})
            elif first := packed.get((seen.st_dev, seen.st_ino)):
                member.type, member.linkname = tarfile.LNKTYPE, f"./{first['path']}"
                tar.begin(member)
                entries.append(first | {"path": name})
            elif entry := _add_file(tar, member, place, seen):
                entries.append(packed.setdefault((seen.st_dev, seen.st_ino), entry | {"path": name}))
            else:
                del found.entries[name]
        except FileNotFoundError:
            del found.entries[name]
    tar.close()
    with open(int(index_descriptor), "w") as pipe:
        json.dump(
            {"format": FORMAT, "entries": [] if part == extra_files.HOME else entries, "summary": found.summary()}, pipe
        )


def _as_pulled(name: str, target: str, record: Path) -> str:
    """A link that names one of the job's working folders leads to the same file wherever they are pulled to."""
    match = re.match(rf"{re.escape(str(record))}/work(?:-\d+)?/(.+)", target, re.S)
    return os.path.relpath(f"/{match[1]}", f"/{os.path.dirname(name)}") if match else target


def _add_file(tar: _Tar, member: tarfile.TarInfo, place: str, seen: os.stat_result) -> dict[str, Any] | None:
    if seen.st_uid == os.geteuid():
        permit(place, stat.S_IRUSR)
    member.size, member.mode = seen.st_size, member.mode | stat.S_IRUSR
    with reachable(place) as short, open(short, "rb", buffering=0) as file:
        offset, digest = tar.begin(member), tar.fill(file, member.size)
    entry = {"from": offset, "size": member.size, "sha256": digest, "mtime_ns": seen.st_mtime_ns}
    return entry | {"executable": bool(member.mode & stat.S_IXUSR)} if digest else None


VERBS: dict[str, Callable[..., None]] = {
    "finished": finished,
    "survey": survey,
    "glance": glance,
    "pack": pack,
    "pack-rest": pack_rest,
}
