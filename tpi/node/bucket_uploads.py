"""What this node has yet to upload to its buckets, and waiting for it. Anyone on the node may ask."""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tpi.files import DAMAGED, read_json, read_number
from tpi.node import layout

PATIENCE = 300
REPORT_EVERY = 0.1


def patience() -> float:
    """Seconds for which a server that makes no progress is waited for."""
    return read_number(layout.BUCKET_PATIENCE) or PATIENCE


class Mount(NamedTuple):
    """A bucket's places on this node."""

    path: Path
    cache: Path
    socket: Path

    @classmethod
    def of(cls, bucket: dict[str, Any]) -> "Mount":
        uuid = bucket["uuid"]
        return cls(Path(f"/mnt/object-{bucket['id']}"), layout.BUCKET_CACHE / uuid, layout.BUCKET_SOCKETS / uuid)

    @property
    def spool(self) -> Path:
        """Holds each file that the bucket lacks, by its key."""
        return self.cache / "unsent"

    def unsent(self) -> Iterator[tuple[str, Path]]:
        """Each key, and the file on this node's disk."""
        for folder, _, names in os.walk(self.spool):
            for name in names:
                yield os.path.relpath(file := Path(folder, name), self.spool), file
        yield from self.left_by_rclone()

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


def mounts() -> list[Mount]:
    return [Mount.of(bucket) for bucket in read_json(layout.BUCKETS) or () if not bucket["read_only"]]


def each_unsent() -> Iterator[str]:
    return (f"{mount.path}/{key}" for mount in mounts() for key, _ in mount.unsent())


def unsent() -> list[str]:
    """The paths of the files that are on this node and not yet in their bucket, open ones included."""
    return sorted(each_unsent())


def flush(since: float, keep_waiting: Callable[[], bool]) -> list[str]:
    """Wait until what this user has written since then is in the buckets, and other nodes see it.

    Gives the paths that are not, once `keep_waiting` is false or their uploads have stalled. They are still sent.
    """
    return [f"{mount.path}/{key}" for mount in mounts() for key in flush_one(mount, since, keep_waiting)]


def flush_one(mount: Mount, since: float, keep_waiting: Callable[[], bool]) -> list[str]:
    heard = time.monotonic()
    while True:
        try:
            return _ask(mount, since, keep_waiting)
        except (OSError, EOFError):  # Its service is starting again, and will send what it finds.
            left = sorted(key for key, file in mount.unsent() if _is_newer(file, since))
        if not left or not keep_waiting() or time.monotonic() > heard + patience():
            return left
        time.sleep(REPORT_EVERY)


def _is_newer(file: Path, since: float) -> bool:
    try:
        return file.stat().st_ctime >= since - 1  # A file's times come from a coarser clock.
    except FileNotFoundError:
        return False


def _ask(mount: Mount, since: float, keep_waiting: Callable[[], bool]) -> list[str]:
    """The mount's service sends a space while it waits, and then the keys as JSON. Told to stop, it does so at once."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(REPORT_EVERY * 3)
        connection.connect(str(mount.socket))
        connection.sendall(f"{since}\n".encode())
        reply, deadline, waiting = bytearray(), time.monotonic() + patience(), True
        while not reply.endswith(b"\n"):
            try:
                if not (data := connection.recv(1 << 16)):
                    raise EOFError
                reply += data.lstrip() if not reply else data
                deadline = time.monotonic() + patience() if waiting else deadline
            except TimeoutError:
                if time.monotonic() > deadline:
                    raise
            if waiting and not reply and not (waiting := keep_waiting()):
                connection.shutdown(socket.SHUT_WR)
                deadline = time.monotonic() + 5
        return list(json.loads(reply))
