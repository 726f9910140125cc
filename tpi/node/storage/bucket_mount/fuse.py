"""The kernel's FUSE protocol, version 7.31, as <linux/fuse.h> has it. Nodes have no Python library for it."""

import ctypes
import errno
import logging
import os
import struct
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from tpi.node.storage.bucket_mount import caller

log = logging.getLogger(__name__)

LOOKUP, FORGET, GETATTR, SETATTR, SYMLINK, MKDIR, UNLINK, RMDIR, RENAME, LINK = 1, 2, 3, 4, 6, 9, 10, 11, 12, 13
OPEN, READ, WRITE, STATFS, RELEASE, FSYNC, INIT, OPENDIR, READDIR, RELEASEDIR = 14, 15, 16, 17, 18, 20, 26, 27, 28, 29
FLUSH, CREATE, INTERRUPT, IOCTL, BATCH_FORGET = 25, 35, 36, 39, 42

ROOT = 1
LONGEST_NAME = 255
_LARGEST = 1 << 20  # Of one read or write.
_ATOMIC_O_TRUNC, _BIG_WRITES, _HAS_IOCTL_DIR, _PARALLEL_DIROPS, _MAX_PAGES = 1 << 3, 1 << 5, 1 << 11, 1 << 18, 1 << 22
_NOSUID, _NODEV = 2, 4
_IN, _OUT = struct.Struct("<IIQQIIII"), struct.Struct("<IiQ")
_UNANSWERED = (FORGET, BATCH_FORGET, INTERRUPT)
_SPARE_THREADS = 32


class Request(NamedTuple):
    """One request of the kernel's. `body` is valid only until it has been answered."""

    inode: int
    user: int
    group: int
    body: memoryview


Handler = Callable[[Request], bytes | None]  # Gives the body of the reply, or raises the caller's OSError.


def failure(number: int) -> OSError:
    """The error that a handler raises to give its caller this errno."""
    return OSError(number, os.strerror(number))


def _initialize(request: Request) -> bytes:
    """Agree on the protocol's features. Without FUSE_ASYNC_READ the kernel reads ahead in order, as downloads need."""
    _, _, read_ahead, offered = struct.unpack_from("<IIII", request.body)
    flags = offered & (_ATOMIC_O_TRUNC | _BIG_WRITES | _HAS_IOCTL_DIR | _PARALLEL_DIROPS | _MAX_PAGES)
    return struct.pack("<IIIIHHIIH34x", 7, 31, read_ahead, flags, 65535, 65535, _LARGEST, 1, _LARGEST // 4096)


class Session:
    """Mounts a file system at `path`, and answers the kernel's requests until it is unmounted.

    Each request has a thread, so none waits for another. A RELEASE is done before any later request begins.
    """

    def __init__(self, path: Path, handlers: Mapping[int, Handler]) -> None:
        self._handlers = {INIT: _initialize, **handlers}
        self._device = os.open("/dev/fuse", os.O_RDWR)
        options = f"fd={self._device},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.mount(b"tpi", bytes(path), b"fuse.tpi", ctypes.c_ulong(_NOSUID | _NODEV), options):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
        self._reading = threading.Lock()
        self._idle: list[None] = []  # An item for each idle thread, since a list counts without a lock.
        self._lacks_threads = False
        self.ended = threading.Event()
        self._add_thread()

    def _add_thread(self) -> None:
        self._idle.append(None)
        threading.Thread(target=self._serve, daemon=True).start()

    def _try_to_add_thread(self) -> None:
        """If the system has none to give, the next request waits until one of ours is free."""
        try:
            self._add_thread()
        except RuntimeError as error:
            self._idle.pop()
            if not self._lacks_threads:
                log.warning("Requests have to wait for each other: %s", error)
            self._lacks_threads = True
        else:
            self._lacks_threads = False

    def _serve(self) -> None:
        buffer = memoryview(bytearray(_LARGEST + 4096))
        while True:
            with self._reading:
                try:
                    message = buffer[: os.readv(self._device, [buffer])]
                except FileNotFoundError:  # It was withdrawn.
                    continue
                except OSError as error:
                    if error.errno != errno.ENODEV:  # Which says that it was unmounted.
                        log.error("The kernel's requests cannot be read: %s", error)
                    self.ended.set()
                    return
                if _IN.unpack_from(message)[1] in (RELEASE, *_UNANSWERED):
                    self._answer(message)
                    continue
                self._idle.pop()
                if not self._idle:
                    self._try_to_add_thread()
            self._answer(message)
            if len(self._idle) > _SPARE_THREADS:
                return
            self._idle.append(None)

    def _answer(self, message: memoryview) -> None:
        _, operation, unique, inode, user, group, thread, _ = _IN.unpack_from(message)
        caller.set_thread(thread)
        reply, number = b"", errno.ENOSYS
        try:
            if handler := self._handlers.get(operation):
                reply, number = handler(Request(inode, user, group, message[_IN.size :])) or b"", 0
        except OSError as error:
            number = error.errno or errno.EIO
            if number == errno.EIO:  # The caller learns only the number, which explains the others well enough.
                log.warning("A request failed with an I/O error: %s", error)
        except Exception:
            log.exception("FUSE operation %d failed.", operation)
            number = errno.EIO
        if operation in _UNANSWERED:
            return
        try:
            os.writev(self._device, [_OUT.pack(_OUT.size + len(reply), -number, unique), reply])
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENODEV):  # Its caller has gone, or the whole mount has.
                log.error("The kernel refused the reply to FUSE operation %d: %s", operation, error)
