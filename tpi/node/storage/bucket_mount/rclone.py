"""A bucket, through the remote-control API of an rclone of our own."""

import base64
import contextlib
import errno
import http.client
import json
import logging
import os
import re
import secrets
import select
import subprocess
import threading
import time
import urllib.parse
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict, TypeVar

from tpi.errors import TpiError
from tpi.formats import parsing
from tpi.node.storage import bucket_uploads
from tpi.node.storage.bucket_mount import caller, fuse

log = logging.getLogger(__name__)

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
    "--local-no-check-updated",  # No file is written to during its upload, but a rename changes its time.
    "--low-level-retries=2",
    "--contimeout=10s",
)
_DENIED = re.compile(r"AccessDenied|Forbidden|InvalidAccessKeyId|SignatureDoesNotMatch|InvalidObjectState")


class _Item(TypedDict):
    """An object or a folder, as rclone describes it."""

    Path: str
    Size: int
    ModTime: str
    IsDir: bool
    Metadata: NotRequired[dict[str, str] | None]


class _ListReply(TypedDict):
    list: list[_Item]


class _StatReply(TypedDict):
    item: _Item | None


class _StatsReply(TypedDict):
    bytes: int


class _ErrorReply(TypedDict):
    error: str


class Object(NamedTuple):
    """One version of an object, as far as versions can be told apart."""

    size: int
    modified: int  # In whole seconds.


def _object(size: int, modified: str) -> Object:
    return Object(size, int(datetime.fromisoformat(modified).timestamp()))


class Unavailable(OSError):
    """The server has failed, and may do better later."""

    def __init__(self, why: object) -> None:
        super().__init__(errno.EIO, str(why))


class Download:
    """One request for an object, from an offset to its end."""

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
    """Runs `rclone rcd` for one bucket, and starts it again if it ends. Any thread may call its methods."""

    def __init__(self, remote: str, config: Path) -> None:
        self.remote, self._config = remote, config
        self.idle: list[http.client.HTTPConnection] = []  # Those that can take another request.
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
            log.warning("rclone: %s", line.decode(errors="replace").rstrip())
        else:
            raise TpiError(f"rclone ended with code {process.wait()} before it listened.")
        self._port = int(address[1])
        self._login = {"Authorization": f"Basic {base64.b64encode(f'tpi:{password}'.encode()).decode()}"}
        threading.Thread(target=self._restart_after, args=(process,), daemon=True).start()

    def _restart_after(self, process: "subprocess.Popen[bytes]") -> None:
        # Its log is dropped: it has an error for each key that does not exist, and what matters is in its replies.
        for _ in process.stderr or ():
            pass
        process.wait()
        time.sleep(1)
        if self._is_stopped:
            return
        log.warning("rclone ended with code %d, and is started again.", process.returncode)
        try:
            self._start()
        except (OSError, TpiError) as error:  # systemd starts the whole service again.
            log.error("rclone could not be started again: %s", error)
            os._exit(1)

    def stop(self) -> None:
        self._is_stopped = True
        self._process.kill()

    def _connection(self) -> http.client.HTTPConnection:
        while True:
            try:
                connection = self.idle.pop()  # Another thread may take the last one at any moment.
            except IndexError:
                return http.client.HTTPConnection("127.0.0.1", self._port, timeout=bucket_uploads.patience())
            if connection.sock and not _is_readable(connection, 0):  # Or it has been closed.
                return connection
            connection.close()

    def request(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], *, mutates: bool = False
    ) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        """Make one request, and give its unread reply. One that `mutates` the bucket is never given up."""
        connection, began = self._connection(), time.monotonic()
        try:
            connection.request(method, path, body, self._login | headers)
            while not _is_readable(connection, 500):
                if not mutates and (caller.is_dying() or time.monotonic() > began + bucket_uploads.patience()):
                    raise TimeoutError("the server does not answer")
            if (reply := connection.getresponse()).status < 300:
                return connection, reply
            error_body = reply.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            raise Unavailable(error) from None
        self.idle.append(connection)
        raise _error_for(reply.status, error_body)

    def _call(self, shape: type[T], verb: str, *, mutates: bool = False, **arguments: object) -> T:
        body, headers = json.dumps(arguments).encode(), {"Content-Type": "application/json"}
        connection, reply = self.request("POST", f"/{verb}", body, headers, mutates=mutates)
        try:
            answer = parsing.loads(shape, reply.read(), "rclone's reply")
        except (OSError, parsing.Damaged, http.client.HTTPException) as error:
            connection.close()
            raise Unavailable(error) from None
        self.idle.append(connection)
        return answer

    def patiently(self, action: Callable[[], T]) -> T:
        """Repeat `action` through an outage. Once that has outlasted our patience, each caller has one try."""
        began = time.monotonic()
        while True:
            tried = time.monotonic()
            try:
                result = action()
            except Unavailable:
                first, last = self._failing or (tried, tried)
                if tried >= last + 10:  # Nobody has looked in between, so this may be a new outage.
                    first = tried
                self._failing = first, time.monotonic()
                if caller.is_dying() or time.monotonic() > min(first, began) + bucket_uploads.patience():
                    raise
                time.sleep(0.2)
            else:
                self._failing = None
                return result

    def entries(self, folder: str) -> dict[str, Object | None]:
        """What a folder holds, by name. A subfolder's name ends in a slash, and its value is None."""
        try:
            reply = self._call(_ListReply, "operations/list", fs=self.remote, remote=folder, opt={"noMimeType": True})
        except FileNotFoundError:
            if not folder:
                raise Unavailable("the bucket does not exist") from None
            return {}
        entries: dict[str, Object | None] = {}
        prefix = f"{folder}/" if folder else ""
        for item in reply["list"]:
            name = item["Path"].removeprefix(prefix)
            if name in ("", ".", "..") or "/" in name or len(name.encode()) > fuse.LONGEST_NAME:
                continue
            if item["IsDir"]:
                entries[f"{name}/"] = None
            else:
                entries[name] = _object(item["Size"], item["ModTime"])
        return entries

    def stat(self, key: str, *, as_written: bool = False) -> Object | None:
        """An object, if it exists. `as_written` gives the time of the file that rclone uploaded, not the upload's."""
        options = {"filesOnly": True, "noMimeType": True, "metadata": as_written}
        item = self._call(_StatReply, "operations/stat", fs=self.remote, remote=key, opt=options)["item"]
        if not item:
            return None
        if written := (item.get("Metadata") or {}).get("mtime"):
            with contextlib.suppress(ValueError):  # Another program has stored something else under that name.
                return _object(item["Size"], written)
        return _object(item["Size"], item["ModTime"])

    def upload(self, file: Path, key: str) -> None:
        self._copy(str(file.parent), file.name, key)

    def copy(self, source: str, key: str) -> None:
        self._copy(self.remote, source, key)

    def _copy(self, place: str, name: str, key: str) -> None:
        paths = {"srcFs": place, "srcRemote": name, "dstFs": self.remote, "dstRemote": key}
        self._call(object, "operations/copyfile", mutates=True, **paths)

    def delete(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._call(object, "operations/deletefile", mutates=True, fs=self.remote, remote=key)

    def bytes_sent(self) -> int:
        """A count that changes for as long as uploads get on."""
        try:
            return self._call(_StatsReply, "core/stats")["bytes"]
        except OSError as error:
            log.warning("rclone does not tell its progress: %s", error)
            return 0


def _error_for(status: int, body: str) -> OSError:
    """What a failed request means. rclone tells the server's refusals from its failures only in its text."""
    try:
        message = parsing.loads(_ErrorReply, body)["error"]
    except parsing.Damaged:  # A download's error is plain text.
        message = body
    if status == 404 and "not found" in message:
        return FileNotFoundError(errno.ENOENT, message)
    if status == 416:
        return OSError(errno.ESTALE, "the object has shrunk")
    if _DENIED.search(message):
        return PermissionError(errno.EACCES, message)
    return Unavailable(message)


def _is_readable(connection: http.client.HTTPConnection, milliseconds: int) -> bool:
    poll = select.poll()
    poll.register(connection.sock, select.POLLIN)
    return bool(poll.poll(milliseconds))
