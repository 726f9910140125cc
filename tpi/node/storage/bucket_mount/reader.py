"""Reading an open object, as a few downloads that each go on where the last read ended."""

import errno
import threading

from tpi.node.storage.bucket_mount.rclone import Download, Rclone
from tpi.node.storage.bucket_mount.tree import Inode

_KEPT = 4  # Downloads that wait for a read to go on with them.
_SMALL = 1 << 20  # Reading this much is quicker than another request, so it is skipped over, or read whole.


class Reader:
    """Reads one version of an object, and raises ESTALE rather than mix in another. Threads may share one."""

    def __init__(self, rclone: Rclone, inode: Inode) -> None:
        assert inode.stored
        self._rclone, self._inode, self._size = rclone, inode, inode.stored.size
        self._waiting: list[Download] = []
        self._lock = threading.Lock()
        self._whole: bytes | None = None
        if self._size > _SMALL:
            self._waiting.append(rclone.patiently(lambda: self._begin(0)))
        else:
            self._whole = rclone.patiently(lambda: self._read(0, self._size))

    def _begin(self, offset: int) -> Download:
        key = self._inode.key
        try:
            download = Download(self._rclone, key, offset)
        except FileNotFoundError:
            raise OSError(errno.ESTALE, "the object has gone") from None
        try:
            if download.size != self._size or (self._size > _SMALL and self._rclone.stat(key) != self._inode.stored):
                raise OSError(errno.ESTALE, "the object has been replaced")
        except OSError:
            download.close()
            raise
        return download

    def _take(self, offset: int) -> Download:
        """A download that is at this offset or shortly before it, for the caller alone."""
        with self._lock:
            for download in self._waiting:
                if 0 <= offset - download.offset <= _SMALL:
                    self._waiting.remove(download)
                    return download
        return self._begin(offset)

    def read(self, offset: int, size: int) -> bytes:
        if self._whole is not None:
            return self._whole[offset : offset + size]
        size = min(size, self._size - offset)
        return self._rclone.patiently(lambda: self._read(offset, size)) if size > 0 else b""

    def _read(self, offset: int, size: int) -> bytes:
        download = self._take(offset)
        try:
            download.read(offset - download.offset)
            data = download.read(size)
        except OSError:
            download.close()
            raise
        if download.offset == download.size:
            download.close()
            return data
        with self._lock:
            self._waiting.append(download)
            if len(self._waiting) > _KEPT:
                self._waiting.pop(0).close()
        return data

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop().close()
