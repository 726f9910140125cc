"""What this node has yet to upload to its buckets, and waiting for it. Anyone on the node may ask."""

import fcntl
import hashlib
import logging
import os
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypedDict

from tpi.files import read_number
from tpi.formats import layout, parsing
from tpi.formats.bucket_uploads import DeleteNote, UploadReport
from tpi.formats.buckets import ClusterBucket

log = logging.getLogger(__name__)

PATIENCE = 300
SEEN_WITHIN = 2  # Seconds after which every node sees what has reached the bucket.

QUESTION = struct.Struct("<dd")  # The times between which the changes of interest were made.
_REPORT_SIZE = (1 << 14) - 1
REPORT = 3 << 30 | _REPORT_SIZE << 16 | ord("t") << 8 | 0xF0  # The mount's ioctl: a QUESTION goes in, and JSON out.


def patience() -> float:
    """Seconds for which a server that makes no progress is waited for."""
    return read_number(layout.BUCKET_PATIENCE) or PATIENCE


class _RcloneNote(TypedDict):
    """What `rclone mount` notes of a file in its cache."""

    Dirty: bool


class Mount(NamedTuple):
    """A bucket's places on this node."""

    path: Path
    cache: Path

    @classmethod
    def for_storage(cls, storage_id: str, uuid: str) -> "Mount":
        return cls(Path(f"/mnt/object-{storage_id}"), layout.BUCKET_CACHE / uuid)

    @property
    def spool(self) -> Path:
        """Holds each file that the bucket lacks, by its key."""
        return self.cache / "unsent"

    @property
    def deleted(self) -> Path:
        """Holds a note of each key that the bucket has yet to lose."""
        return self.cache / "deleted"

    def delete_note(self, key: str) -> Path:
        return self.deleted / hashlib.sha256(key.encode()).hexdigest()

    def unsent(self) -> Iterator[tuple[str, Path]]:
        """Each key that is to be uploaded or deleted, and the file on this node's disk that says so."""
        yield from self.spooled()
        yield from self.left_by_rclone()
        for note in self.deleted.glob("[!.]*"):
            try:
                key, _ = read_delete_note(note)
            except FileNotFoundError:  # The delete has just been done.
                continue
            except parsing.Damaged:  # The mount's service logs and removes it as it starts.
                continue
            yield key, note

    def spooled(self) -> Iterator[tuple[str, Path]]:
        """Each key that is to be uploaded, and its file."""
        for folder, _, names in os.walk(self.spool):
            for name in names:
                file = Path(folder, name)
                yield os.path.relpath(file, self.spool), file

    def left_by_rclone(self) -> Iterator[tuple[str, Path]]:
        """Each key that `rclone mount` has yet to upload, and its file. Root alone sees these.

        It mounted buckets in earlier releases, and goes on after an update until nobody uses the mount.
        """
        for folder, _, names in os.walk(self.cache / "vfsMeta"):
            for name in names:
                if _is_dirty(Path(folder, name)):
                    inner = Path(folder, name).relative_to(self.cache / "vfsMeta")  # The remote, the bucket, the key.
                    yield "/".join(inner.parts[2:]), self.cache / "vfs" / inner


def read_delete_note(note: Path) -> DeleteNote:
    content = parsing.loads(object, note.read_bytes(), note)
    return parsing.checked(list[DeleteNote], [content], note)[0]  # mypy takes no bare tuple as a shape.


def _is_dirty(note: Path) -> bool:
    try:
        found = parsing.read(_RcloneNote, note)
    except parsing.Damaged:  # It is being rewritten.
        return note.exists()
    return bool(found and found["Dirty"])


def attached_buckets() -> list[ClusterBucket]:
    return parsing.read(list[ClusterBucket], layout.BUCKETS) or []


def find_bucket(uuid: str) -> ClusterBucket | None:
    return next((bucket for bucket in attached_buckets() if bucket["uuid"] == uuid), None)


class _Attached(TypedDict):
    """Only what is needed of a `ClusterBucket`, since a job's runner may outlive the tpi that wrote it."""

    id: str
    uuid: str
    read_only: bool


def mounts() -> list[Mount]:
    """Those of the buckets that can be written to."""
    attached = parsing.read(list[_Attached], layout.BUCKETS) or []
    return [Mount.for_storage(each["id"], each["uuid"]) for each in attached if not each["read_only"]]


def each_unsent() -> Iterator[str]:
    """As `unsent`, but lazily and in no order."""
    return (f"{mount.path}/{key}" for mount in mounts() for key, _ in mount.unsent())


def unsent() -> list[str]:
    """The paths of the files that are on this node and not yet in their bucket, open ones included."""
    return sorted(each_unsent())


def await_all(within: float) -> None:
    """Wait until the node has nothing left to upload, for at most so many seconds."""
    deadline = time.monotonic() + min(within, patience())
    while any(each_unsent()) and time.monotonic() < deadline:
        time.sleep(0.2)


def flush(since: float, keep_waiting: Callable[[], bool]) -> list[str]:
    """Wait until what this user has written since then is in the buckets, and other nodes see it.

    Gives the first paths that are not, once `keep_waiting` is false or their uploads have stalled. They are still sent.
    """
    return [f"{mount.path}/{key}" for mount in mounts() for key in flush_one(mount, since, keep_waiting)]


def flush_one(mount: Mount, since: float, keep_waiting: Callable[[], bool]) -> list[str]:
    """As `flush`, for one mount. It gives keys rather than paths."""
    until, progress = time.time(), None
    began = last_progress = time.monotonic()
    while (report := _report(mount, since, until))["left"]:
        if report["progress"] != progress:
            progress, last_progress = report["progress"], time.monotonic()
        stalled_since = began if report["failing"] else last_progress
        if not keep_waiting() or time.monotonic() > stalled_since + patience():
            return report["left"]
        time.sleep(0.2)
    visible_at = time.monotonic() + min(report["finished"] - time.time(), 0) + SEEN_WITHIN
    while report["finished"] >= since and time.monotonic() < visible_at and keep_waiting():
        time.sleep(0.1)
    return []


def _report(mount: Mount, since: float, until: float) -> UploadReport:
    try:
        return _ask_service(mount, since, until)
    except (OSError, parsing.Damaged) as error:  # It is starting again and will send what it finds, or is a later one.
        log.warning("The service of %s does not answer, so its spool is read: %s", mount.path, error)
    left = sorted(key for key, file in mount.unsent() if _is_newer(file, since))
    return {"left": left, "failing": False, "progress": None, "finished": 0}


def _ask_service(mount: Mount, since: float, until: float) -> UploadReport:
    """Through an ioctl, since that reaches the mount's service only after the closing of every file before it."""
    buffer = bytearray(QUESTION.pack(since, until).ljust(_REPORT_SIZE))
    folder = os.open(mount.path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.ioctl(folder, REPORT, buffer)
    finally:
        os.close(folder)
    return parsing.loads(UploadReport, bytes(buffer.partition(b"\0")[0]), f"The report of {mount.path}")


def _is_newer(file: Path, since: float) -> bool:
    try:
        return file.stat().st_ctime >= since - 1  # A file's times come from a coarser clock.
    except FileNotFoundError:
        return False
