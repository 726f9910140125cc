"""Answering the kernel's requests from the tree. Owners, modes and times that a program sets are ignored."""

import errno
import itertools
import json
import os
import pwd
import stat
import struct

from tpi.formats import layout
from tpi.node.storage.bucket_mount import caller, fuse
from tpi.node.storage.bucket_mount.fuse import Request, failure
from tpi.node.storage.bucket_mount.handles import Handle
from tpi.node.storage.bucket_mount.listings import FRESH_FOR
from tpi.node.storage.bucket_mount.tree import Inode, Tree
from tpi.node.storage.bucket_mount.uploader import Uploader
from tpi.node.storage.bucket_uploads import QUESTION, REPORT

_SETS_SIZE, _HAS_HANDLE = 1 << 3, 1 << 6
_NO_FLUSH = 1 << 5
_VALID = divmod(int(FRESH_FOR * 10**9), 10**9)
_BLOCK, _BLOCKS = 4096, 1 << 38


def _names(body: memoryview, start: int = 0) -> list[str]:
    """The file names that end a request."""
    return bytes(body[start:]).decode(errors="surrogateescape").split("\0")


def _no_links(_: Request) -> None:
    raise failure(errno.EOPNOTSUPP)


class Operations:
    """A handler for each FUSE operation, and the numbers by which the kernel knows inodes and open files.

    The formats of `struct` here are the request and reply structures of <linux/fuse.h>.
    """

    def __init__(self, tree: Tree, uploader: Uploader) -> None:
        self._tree, self._uploader = tree, uploader
        self._numbers = itertools.count(fuse.ROOT + 1)
        self._inodes, self._number_of = {fuse.ROOT: tree.root}, {tree.root: fuse.ROOT}
        self._lookups = {fuse.ROOT: 1}  # For each inode, how many references the kernel has yet to forget.
        self._files: dict[int, Handle] = {}
        self._folders: dict[int, list[str]] = {}
        self._admitted = {0}  # The users who have been found to be in the users' group.
        self.handlers: dict[int, fuse.Handler] = {
            fuse.LOOKUP: self._lookup,
            fuse.MKDIR: self._mkdir,
            fuse.UNLINK: self._unlink,
            fuse.RMDIR: self._rmdir,
            fuse.RENAME: self._rename,
            fuse.FORGET: lambda request: self._forget(request.inode, *struct.unpack_from("<Q", request.body)),
            fuse.BATCH_FORGET: self._forget_many,
            fuse.GETATTR: self._getattr,
            fuse.SETATTR: self._setattr,
            fuse.CREATE: self._create,
            fuse.OPEN: lambda request: self._open(self._authorized_inode(request), request),
            fuse.READ: self._read,
            fuse.WRITE: self._write,
            fuse.FLUSH: self._flush,
            fuse.FSYNC: lambda request: self._files[self._handle(request)].sync(),
            fuse.RELEASE: lambda request: self._files.pop(self._handle(request)).close(),
            fuse.OPENDIR: self._opendir,
            fuse.READDIR: self._readdir,
            fuse.RELEASEDIR: self._releasedir,
            fuse.STATFS: lambda _: struct.pack("<5Q3I28x", *[_BLOCKS] * 5, _BLOCK, fuse.LONGEST_NAME, _BLOCK),
            fuse.IOCTL: self._report,
            fuse.SYMLINK: _no_links,
            fuse.LINK: _no_links,
        }

    def _authorized_inode(self, request: Request) -> Inode:
        """The request's inode, if its user may use the mount. The kernel would go by the owner."""
        if request.user not in self._admitted and request.group != layout.USERS_GID:
            try:
                groups = os.getgrouplist(pwd.getpwuid(request.user).pw_name, request.group)
            except KeyError:
                groups = []
            if layout.USERS_GID not in groups:
                raise failure(errno.EACCES)
            self._admitted.add(request.user)
        return self._inodes[request.inode]

    @staticmethod
    def _handle(request: Request) -> int:
        return int(struct.unpack_from("<Q", request.body)[0])

    def _attributes(self, number: int, inode: Inode, user: int) -> bytes:
        """It belongs to whoever asks, since the kernel lets only an owner try to set an ACL, as `cp -a` does."""
        mode, size, modified = self._tree.attributes(inode)
        seconds, nanoseconds = divmod(max(modified, 0), 10**9)
        times, owners = [seconds] * 3 + [nanoseconds] * 3, (user, layout.USERS_GID)
        return struct.pack("<6Q10I", number, size, -(-size // 512), *times, mode, 1, *owners, 0, 1 << 17, 0)

    def _lookup(self, request: Request) -> bytes:
        parent, name = self._authorized_inode(request), _names(request.body)[0]
        while True:
            inode = self._tree.lookup(parent, name)
            with self._tree.lock:
                if self._tree.is_named(inode):  # Or a FORGET has dropped it meanwhile, and no rename would move it.
                    return self._entry(inode, request.user)

    def _mkdir(self, request: Request) -> bytes:
        return self._entry(self._tree.mkdir(self._authorized_inode(request), _names(request.body, 8)[0]), request.user)

    def _unlink(self, request: Request) -> None:
        self._tree.unlink(self._authorized_inode(request), _names(request.body)[0], request.user)

    def _rmdir(self, request: Request) -> None:
        self._tree.rmdir(self._authorized_inode(request), _names(request.body)[0], request.user)

    def _entry(self, inode: Inode, user: int) -> bytes:
        """The reply that gives the kernel a reference to an inode."""
        with self._tree.lock:
            number = self._number_of.get(inode) or next(self._numbers)
            attributes = self._attributes(number, inode, user)
            self._inodes[number], self._number_of[inode] = inode, number
            self._lookups[number] = self._lookups.get(number, 0) + 1
        return struct.pack("<4Q2I", number, 0, _VALID[0], _VALID[0], _VALID[1], _VALID[1]) + attributes

    def _forget(self, number: int, count: int) -> None:
        with self._tree.lock:
            self._lookups[number] -= count
            if not self._lookups[number] and number != fuse.ROOT:
                inode = self._inodes.pop(number)
                del self._lookups[number], self._number_of[inode]
                if self._tree.is_named(inode):
                    del self._tree.inodes[inode.key]

    def _forget_many(self, request: Request) -> None:
        for number, count in struct.iter_unpack("<QQ", request.body[8:]):
            self._forget(number, count)

    def _getattr(self, request: Request) -> bytes:
        return struct.pack("<QI4x", *_VALID) + self._attributes(
            request.inode, self._inodes[request.inode], request.user
        )

    def _setattr(self, request: Request) -> bytes:
        sets, number, size = struct.unpack_from("<I4xQQ", request.body)
        if sets & _SETS_SIZE and sets & _HAS_HANDLE:
            self._files[number].truncate(size)
        elif sets & _SETS_SIZE:
            handle = Handle(self._tree, self._authorized_inode(request), os.O_WRONLY, request.user)
            try:
                handle.truncate(size)
            finally:
                handle.close()
        return self._getattr(request)

    def _rename(self, request: Request) -> None:
        name, new_name, *_ = _names(request.body, 8)
        parent, (new_parent,) = self._authorized_inode(request), struct.unpack_from("<Q", request.body)
        self._tree.rename(parent, name, self._inodes[new_parent], new_name, request.user)

    def _create(self, request: Request) -> bytes:
        self._uploader.await_room()
        caller.spans_nodes()  # The first time, this asks Slurm, which must not happen under the lock.
        parent, name = self._authorized_inode(request), _names(request.body, 16)[0]
        with self._tree.changing(parent, name):
            inode = self._tree.create(parent, name, request.user)
            opened = self._open(inode, request)
            return self._entry(inode, request.user) + opened

    def _open(self, inode: Inode, request: Request) -> bytes:
        (flags,), number = struct.unpack_from("<I", request.body), next(self._numbers)
        self._files[number] = handle = Handle(self._tree, inode, flags, request.user)
        return struct.pack("<QI4x", number, 0 if handle.uploads_on_close else _NO_FLUSH)

    def _flush(self, request: Request) -> None:
        """Each close of a descriptor asks this, even that of a child which has only inherited it."""
        handle = self._files[self._handle(request)]
        if handle.uploads_on_close and handle.writer is not None and caller.has_thread(handle.writer):
            self._uploader.send_now(self._inodes[request.inode])

    def _read(self, request: Request) -> bytes:
        number, offset, size = struct.unpack_from("<QQI", request.body)
        return self._files[number].read(offset, size)

    def _write(self, request: Request) -> bytes:
        number, offset, size = struct.unpack_from("<QQI", request.body)
        return struct.pack("<I4x", self._files[number].write(offset, request.body[40 : 40 + size]))

    def _opendir(self, request: Request) -> bytes:
        self._authorized_inode(request)
        number = next(self._numbers)
        self._folders[number] = []
        return struct.pack("<Q8x", number)

    def _readdir(self, request: Request) -> bytes:
        number, offset, size = struct.unpack_from("<QQI", request.body)
        if not offset:
            self._folders[number] = ["./", "../", *sorted(self._tree.entries(self._inodes[request.inode].key))]
        names, reply = self._folders[number], bytearray()
        for index in range(offset, len(names)):
            name = names[index].removesuffix("/").encode()
            kind = stat.S_IFDIR if names[index].endswith("/") else stat.S_IFREG
            entry = struct.pack("<QQII", 0xFFFFFFFF, index + 1, len(name), kind >> 12) + name + bytes(-len(name) % 8)
            if len(reply) + len(entry) > size:
                break
            reply += entry
        return bytes(reply)

    def _releasedir(self, request: Request) -> None:
        del self._folders[self._handle(request)]

    def _report(self, request: Request) -> bytes:
        """Answer the ioctl of `bucket_uploads.flush`."""
        if struct.unpack_from("<I", request.body, 12)[0] != REPORT:
            raise failure(errno.ENOTTY)
        report = self._uploader.report(request.user, *QUESTION.unpack_from(request.body, 32))
        return bytes(16) + json.dumps(report, ensure_ascii=False).encode() + b"\0"
