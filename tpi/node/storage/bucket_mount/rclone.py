"""A bucket, through the remote-control API of an rclone of our own."""

import base64
import contextlib
import errno
import http.client
import json
import os
import re
import secrets
import select
import subprocess
import sys
import threading
import time
import urllib.parse
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tpi.node.storage import bucket_uploads
from tpi.node.storage.bucket_mount import caller, fuse

T = TypeVar("T")

_FLAGS = (
    "--rc-addr=127.0.0.1:0",
    "--rc-user=tpi",
    "--rc-serve",
    "--rc-server-read-timeout=8760h",
    "--rc-server-write-timeout=8760h",
    "--s3-encoding=Slash,Ctl,Del,Dot",  # rclone's own, so that it translates no name.
    "--s3-chunk-size=8M",
    "--s3-disable-checksum",  # Each part has its own. That of the whole would take another pass over the file.
    "--use-server-modtime",
    "--no-check-dest",
    "--low-level-retries=2",
    "--contimeout=10s",
)
_DENIED = re.compile(r"AccessDenied|Forbidden|InvalidAccessKeyId|SignatureDoesNotMatch|InvalidObjectState")


class Object(NamedTuple):
    size: int
    modified: int

    @classmethod
    def of(cls, item: dict[str, Any]) -> "Object":
        return cls(item["Size"], int(datetime.fromisoformat(item["ModTime"]).timestamp()))


class Unavailable(OSError):
    """The server has failed, and may do better later."""

    def __init__(self, why: object) -> None:
        super().__init__(errno.EIO, str(why))


class Download:
    def __init__(self, rclone: "Rclone", key: str, offset: int) -> None:
        self._rclone, self.offset = rclone, offset
        path = urllib.parse.quote(f"/[{rclone.remote}]/{key}")
        self._connection, self._reply = rclone.request(
            "GET", path, None, {"Range": f"bytes={offset}-"} if offset else {}
        )
        self.size = offset + (self._reply.length or 0)

    def read(self, size: int) -> bytes:
        """Exactly that many bytes."""
        try:
            data = self._reply.read(size)
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(error) from None
        if len(data) < size:
            raise Unavailable("the download was cut off")
        self.offset += size
        return data

    def close(self) -> None:
        if self.offset == self.size and self._reply.isclosed():
            self._rclone.idle.append(self._connection)
        else:
            self._reply.close()
            self._connection.close()


class Rclone:
    def __init__(self, remote: str, config: Path) -> None:
        self.remote, self._config = remote, config
        self.idle: list[http.client.HTTPConnection] = []
        self._failing: tuple[float, float] | None = None  # When the server first failed, and when last.
        self._is_stopped = False
        self._start()

    def _start(self) -> None:
        password = secrets.token_hex(16)
        command = ["rclone", "rcd", f"--config={self._config}", f"--timeout={bucket_uploads.patience()}s", *_FLAGS]
        process = subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | {"RCLONE_RC_PASS": password})
        self._process = process
        assert process.stderr
        for line in process.stderr:
            if address := re.search(rb"http://127\.0\.0\.1:(\d+)", line):
                break
            sys.stderr.buffer.write(line)
        else:
            os._exit(1)
        self._port = int(address[1])
        self._login = {"Authorization": f"Basic {base64.b64encode(f'tpi:{password}'.encode()).decode()}"}
        threading.Thread(target=self._restart_after, args=(process,), daemon=True).start()

    def _restart_after(self, process: "subprocess.Popen[bytes]") -> None:
        """It logs as an error each key that does not exist. What matters is in its replies."""
        for _ in process.stderr or ():
            pass
        process.wait()
        time.sleep(1)
        if not self._is_stopped:
            self._start()

    def stop(self) -> None:
        self._is_stopped = True
        self._process.kill()

    def _connection(self) -> http.client.HTTPConnection:
        with contextlib.suppress(IndexError):
            while True:
                if (connection := self.idle.pop()).sock and not _is_readable(connection, 0):  # Or it has been closed.
                    return connection
                connection.close()
        return http.client.HTTPConnection("127.0.0.1", self._port, timeout=bucket_uploads.patience())

    def request(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], *, lengthy: bool = False
    ) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        """One that is `lengthy` changes the bucket, so it is never given up while rclone is at it."""
        connection, began = self._connection(), time.monotonic()
        try:
            connection.request(method, path, body, self._login | headers)
            while not _is_readable(connection, 500):
                if not lengthy and (caller.is_dying() or time.monotonic() > began + bucket_uploads.patience()):
                    raise TimeoutError("the server does not answer")
            if (reply := connection.getresponse()).status < 300:
                return connection, reply
            said = reply.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise Unavailable(error) from None
        self.idle.append(connection)
        with contextlib.suppress(ValueError, KeyError):
            said = json.loads(said)["error"]
        if reply.status == 404 and "not found" in said:
            raise FileNotFoundError(errno.ENOENT, said)
        if reply.status == 416:
            raise OSError(errno.ESTALE, "the object has shrunk")
        raise PermissionError(errno.EACCES, said) if _DENIED.search(said) else Unavailable(said)

    def _call(self, verb: str, *, lengthy: bool = False, **arguments: object) -> Any:
        body, headers = json.dumps(arguments).encode(), {"Content-Type": "application/json"}
        connection, reply = self.request("POST", f"/{verb}", body, headers, lengthy=lengthy)
        try:
            answer = json.load(reply)
        except (OSError, ValueError, http.client.HTTPException) as error:
            connection.close()
            raise Unavailable(error) from None
        self.idle.append(connection)
        return answer

    def patiently(self, action: Callable[[], T]) -> T:
        """Waits out an outage. Once that has outlasted our patience, each caller has one try."""
        began = time.monotonic()
        while True:
            tried = time.monotonic()
            try:
                result = action()
            except Unavailable:
                first, last = self._failing or (tried, tried)
                first = first if tried < last + 10 else tried  # Nobody has looked in between.
                self._failing = first, time.monotonic()
                if caller.is_dying() or time.monotonic() > min(first, began) + bucket_uploads.patience():
                    raise
                time.sleep(0.2)
            else:
                self._failing = None
                return result

    def entries(self, folder: str) -> dict[str, Object | None]:
        """By name. That of a folder ends in a slash."""
        try:
            items = self._call("operations/list", fs=self.remote, remote=folder, opt={"noMimeType": True})["list"]
        except FileNotFoundError:
            if not folder:
                raise Unavailable("the bucket does not exist") from None
            return {}
        named = ((item["Path"].removeprefix(folder and f"{folder}/"), item) for item in items)
        return {
            name + "/" * item["IsDir"]: None if item["IsDir"] else Object.of(item)
            for name, item in named
            if name not in ("", ".", "..") and "/" not in name and len(name.encode()) <= fuse.LONGEST_NAME
        }

    def stat(self, key: str, *, as_written: bool = False) -> Object | None:
        """`as_written` gives the time of the file that rclone uploaded, if it did, and not that of the upload."""
        options = {"filesOnly": True, "noMimeType": True, "metadata": as_written}
        if not (item := self._call("operations/stat", fs=self.remote, remote=key, opt=options)["item"]):
            return None
        with contextlib.suppress(KeyError, ValueError):
            return Object.of(item | {"ModTime": item["Metadata"]["mtime"]})
        return Object.of(item)

    def upload(self, file: Path, key: str) -> None:
        self._copy(str(file.parent), file.name, key)

    def copy(self, source: str, key: str) -> None:
        self._copy(self.remote, source, key)

    def _copy(self, place: str, name: str, key: str) -> None:
        self._call("operations/copyfile", lengthy=True, srcFs=place, srcRemote=name, dstFs=self.remote, dstRemote=key)

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call("operations/deletefile", lengthy=True, fs=self.remote, remote=key)

    def bytes_sent(self) -> int:
        with contextlib.suppress(OSError):
            return int(self._call("core/stats")["bytes"])
        return 0


def _is_readable(connection: http.client.HTTPConnection, milliseconds: int) -> bool:
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return bool(poll.poll(milliseconds))
