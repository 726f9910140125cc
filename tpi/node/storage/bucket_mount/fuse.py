"""The kernel's FUSE protocol, version 7.31, as <linux/fuse.h> has it. Nodes have no Python library for it."""

import contextlib
import ctypes
import errno
import os
import struct
import threading
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from tpi.node.storage.bucket_mount import caller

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
    inode: int
    user: int
    group: int
    body: memoryview


Handler = Callable[[Request], bytes | None]


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _initialize(request: Request) -> bytes:
    """Without FUSE_ASYNC_READ, the kernel reads ahead in order, as a download needs."""
    _, _, read_ahead, offered = struct.unpack_from("<IIII", request.body)
    flags = offered & (_ATOMIC_O_TRUNC | _BIG_WRITES | _HAS_IOCTL_DIR | _PARALLEL_DIROPS | _MAX_PAGES)
    return struct.pack("<IIIIHHIIH34x", 7, 31, read_ahead, flags, 65535, 65535, _LARGEST, 1, _LARGEST // 4096)


class Session:
    """Each request has a thread, so none waits for another. A RELEASE is done before any later request begins."""

    def __init__(self, path: Path, handlers: Mapping[int, Handler]) -> None:
        self._handlers = {INIT: _initialize, **handlers}
        self._device = os.open("/dev/fuse", os.O_RDWR)
        options = f"fd={self._device},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.mount(b"tpi", bytes(path), b"fuse.tpi", ctypes.c_ulong(_NOSUID | _NODEV), options):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))
        self._reading, self._idle = threading.Lock(), list[None]()
        self.ended = threading.Event()
        self._add_thread()

    def _add_thread(self) -> None:
        self._idle.append(None)
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        buffer = memoryview(bytearray(_LARGEST + 4096))
        while True:
            with self._reading:
                try:
                    message = buffer[: os.readv(self._device, [buffer])]
                except FileNotFoundError:  # It was withdrawn.
                    continue
                except OSError:
                    self.ended.set()
                    return
                if _IN.unpack_from(message)[1] in (RELEASE, *_UNANSWERED):
                    self._answer(message)
                    continue
                self._idle.pop()
                if not self._idle:
                    self._add_thread()
            self._answer(message)
            if len(self._idle) > _SPARE_THREADS:
                return
            self._idle.append(None)

    def _answer(self, message: memoryview) -> None:
        _, operation, unique, inode, user, group, thread, _ = _IN.unpack_from(message)
        caller.note(thread)
        reply, number = b"", errno.ENOSYS
        try:
            if handler := self._handlers.get(operation):
                reply, number = handler(Request(inode, user, group, message[_IN.size :])) or b"", 0
        except OSError as error:
            number = error.errno or errno.EIO
        except Exception:
            traceback.print_exc()
            number = errno.EIO
        if operation not in _UNANSWERED:
            with contextlib.suppress(OSError):  # Its caller has gone.
                os.writev(self._device, [_OUT.pack(_OUT.size + len(reply), -number, unique), reply])
