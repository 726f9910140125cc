"""Open files. One that is written to is first copied to the spool, and so is one whose upload is under way."""

import errno
import os
from typing import IO

from tpi.node.storage.bucket_mount import caller
from tpi.node.storage.bucket_mount.fuse import failure
from tpi.node.storage.bucket_mount.reader import Reader
from tpi.node.storage.bucket_mount.tree import Inode, Tree

_PIECE = 8 << 20


class Handle:
    """One opening of a file. All handles of an inode share its `fd`, once it has one."""

    def __init__(self, tree: Tree, inode: Inode, flags: int, user: int) -> None:
        self._tree, self._inode, self._user = tree, inode, user
        self._writes = flags & os.O_ACCMODE != os.O_RDONLY
        self._reader: Reader | None = None
        # Closing it waits for its upload, as on a shared file system. A log is spared that.
        self.uploads_on_close = self._writes and not flags & os.O_APPEND and caller.spans_nodes()
        self.writer = caller.thread() if flags & os.O_CREAT else None  # The thread that last changed it.
        with tree.lock:
            if inode.fd is None and tree.is_unsent(inode):
                inode.fd = os.open(tree.spool.path(inode.key), os.O_RDWR)
            if inode.fd is None and not (tree.is_named(inode) and inode.stored):
                raise failure(errno.ESTALE)  # The kernel looks the name up again.
            inode.handles += 1
            if self._writes:
                inode.writers += 1
        try:
            if flags & os.O_TRUNC and self._writes:
                self.truncate(0)
            elif inode.fd is None:
                self._reader = Reader(tree.rclone, inode)
        except OSError:
            with tree.lock:
                tree.listings.expire(inode.key)
            self.close()
            raise

    def read(self, offset: int, size: int) -> bytes:
        if self._inode.fd is not None:
            return os.pread(self._inode.fd, size, offset)
        assert self._reader
        return self._reader.read(offset, size)

    def write(self, offset: int, data: memoryview) -> int:
        self.writer = caller.thread()
        with self._inode.writing:
            return os.pwrite(self._writable_fd(), data, offset)

    def truncate(self, size: int) -> None:
        with self._inode.writing:
            os.ftruncate(self._writable_fd(size), size)

    def sync(self) -> None:
        if self._inode.fd is not None:
            os.fsync(self._inode.fd)

    def _writable_fd(self, keep: int = 1 << 62) -> int:
        """The descriptor of a file that may be changed, with at least the first `keep` bytes of the content.

        That is the spool's file, unless there is none or an upload is reading it. Then a copy takes its place.
        """
        tree, inode = self._tree, self._inode
        with tree.lock:
            if inode.fd is not None:
                links = os.fstat(inode.fd).st_nlink  # An upload reads from a link of its own.
                if links == 1 and tree.is_unsent(inode):
                    tree.spool.touch(inode.key, self._user)
                    return inode.fd
                if not links and not tree.is_named(inode):  # It has been deleted, and so is ours alone.
                    return inode.fd
        file = tree.spool.temporary()
        try:
            with file.open("x+b") as copy:
                self._fill(copy, keep)
                with tree.changing(inode) as key:
                    if tree.is_named(inode):
                        tree.spool.add(file, key, self._user)
                    if inode.fd is None:
                        inode.fd = os.dup(copy.fileno())
                    else:  # Readers may be using the number.
                        os.dup2(copy.fileno(), inode.fd, inheritable=False)
                    return inode.fd
        finally:
            file.unlink(missing_ok=True)

    def _fill(self, copy: IO[bytes], size: int) -> None:
        while copy.tell() < size and (data := self.read(copy.tell(), min(_PIECE, size - copy.tell()))):
            copy.write(data)
        copy.flush()

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        with self._tree.lock:
            inode = self._inode
            inode.handles -= 1
            if self._writes:
                inode.writers -= 1
            if not inode.handles and inode.fd is not None:
                os.close(inode.fd)
                inode.fd = None
