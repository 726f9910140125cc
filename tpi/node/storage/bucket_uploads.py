"""What this node has yet to upload to its buckets, and waiting for it. Anyone on the node may ask."""

import contextlib
import fcntl
import hashlib
import json
import os
import struct
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tpi.files import DAMAGED, read_json, read_number
from tpi.formats import layout

PATIENCE = 300
SEEN_WITHIN = 2  # Seconds after which every node sees what has reached the bucket.

QUESTION = struct.Struct("<dd")
_REPORT_SIZE = (1 << 14) - 1
REPORT = 3 << 30 | _REPORT_SIZE << 16 | ord("t") << 8 | 0xF0  # The mount's ioctl: a QUESTION goes in, and JSON out.


def patience() -> float:
    """Seconds for which a server that makes no progress is waited for."""
    return read_number(layout.BUCKET_PATIENCE) or PATIENCE


class Mount(NamedTuple):
    """A bucket's places on this node."""

    path: Path
    cache: Path

    @classmethod
    def of(cls, bucket: dict[str, Any]) -> "Mount":
        return cls(Path(f"/mnt/object-{bucket['id']}"), layout.BUCKET_CACHE / bucket["uuid"])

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
            with contextlib.suppress(*DAMAGED):
                yield read_json(note)[0], note

    def spooled(self) -> Iterator[tuple[str, Path]]:
        for folder, _, names in os.walk(self.spool):
            for name in names:
                yield os.path.relpath(file := Path(folder, name), self.spool), file

    def left_by_rclone(self) -> Iterator[tuple[str, Path]]:
        """rclone mounted buckets in earlier versions, and goes on until nobody uses the mount. Root alone sees this."""
        for folder, _, names in os.walk(self.cache / "vfsMeta"):
            for name in names:
                try:
                    is_unsent = read_json(Path(folder, name))["Dirty"]
                except DAMAGED:  # It is being rewritten or removed.
                    is_unsent = Path(folder, name).exists()
                if is_unsent:
                    inner = Path(folder, name).relative_to(self.cache / "vfsMeta")  # The remote, the bucket, the key.
                    yield "/".join(inner.parts[2:]), self.cache / "vfs" / inner


def bucket_of(uuid: str) -> dict[str, Any] | None:
    return next((bucket for bucket in read_json(layout.BUCKETS) or () if bucket["uuid"] == uuid), None)


def mounts() -> list[Mount]:
    return [Mount.of(bucket) for bucket in read_json(layout.BUCKETS) or () if not bucket["read_only"]]


def each_unsent() -> Iterator[str]:
    return (f"{mount.path}/{key}" for mount in mounts() for key, _ in mount.unsent())


def unsent() -> list[str]:
    """The paths of the files that are on this node and not yet in their bucket, open ones included."""
    return sorted(each_unsent())


def await_all(within: float) -> None:
    deadline = time.monotonic() + min(within, patience())
    while any(each_unsent()) and time.monotonic() < deadline:
        time.sleep(0.2)


def flush(since: float, keep_waiting: Callable[[], bool]) -> list[str]:
    """Wait until what this user has written since then is in the buckets, and other nodes see it.

    Gives the first paths that are not, once `keep_waiting` is false or their uploads have stalled. They are still sent.
    """
    return [f"{mount.path}/{key}" for mount in mounts() for key in flush_one(mount, since, keep_waiting)]


def flush_one(mount: Mount, since: float, keep_waiting: Callable[[], bool]) -> list[str]:
    until, progress = time.time(), None
    began = moved = time.monotonic()
    while (report := _report(mount, since, until))["left"]:
        if report["progress"] != progress:
            progress, moved = report["progress"], time.monotonic()
        if not keep_waiting() or time.monotonic() > (began if report["failing"] else moved) + patience():
            return list(report["left"])
        time.sleep(0.2)
    seen = time.monotonic() + min(report["finished"] - time.time(), 0) + SEEN_WITHIN
    while report["finished"] >= since and time.monotonic() < seen and keep_waiting():
        time.sleep(0.1)
    return []


def _report(mount: Mount, since: float, until: float) -> dict[str, Any]:
    """An ioctl, since that reaches the mount's service only after the closing of every file before it."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, folder := os.open(mount.path, os.O_RDONLY | os.O_DIRECTORY))
        fcntl.ioctl(folder, REPORT, buffer := bytearray(QUESTION.pack(since, until).ljust(_REPORT_SIZE)))
        return dict(json.loads(buffer.partition(b"\0")[0]))
    # The service is starting again, and will send what it finds.
    left = sorted(key for key, file in mount.unsent() if _is_newer(file, since))
    return {"left": left, "failing": False, "progress": None, "finished": 0}


def _is_newer(file: Path, since: float) -> bool:
    try:
        return file.stat().st_ctime >= since - 1  # A file's times come from a coarser clock.
    except FileNotFoundError:
        return False
