"""The files and folders that the mount shows: the bucket's, overridden by the spool's."""

import contextlib
import errno
import os
import posixpath
import re
import stat
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from tpi.node.storage.bucket_mount import caller
from tpi.node.storage.bucket_mount.fuse import LONGEST_NAME, failure
from tpi.node.storage.bucket_mount.listings import Listing, Listings
from tpi.node.storage.bucket_mount.rclone import Object, Rclone, Unavailable
from tpi.node.storage.bucket_mount.spool import Change, Spool

_CLOCKS_AGREE_WITHIN = 2
_LONGEST_KEY = 1024
_NOT_IN_KEYS = re.compile(r"[\x00-\x1f\ud800-\udfff]")  # The last are bytes that are not UTF-8.


@dataclass(eq=False)
class Inode:
    """A file or folder that the kernel knows. It keeps its identity through renames."""

    key: str
    is_folder: bool = False
    stored: Object | None = None  # Its content, unless that is in `fd` or the spool.
    fd: int | None = None  # While it is open: its content, if that has been on this node's disk.
    handles: int = 0
    writers: int = 0  # Those of its handles that may write.
    is_awaited: bool = False  # Its writers wait for its upload.
    writing: threading.Lock = field(default_factory=threading.Lock)


def is_within(key: str, top: str) -> bool:
    return key == top or key.startswith(f"{top}/")


def _require_valid(key: str) -> None:
    """Refuse a name that could never be uploaded."""
    if _NOT_IN_KEYS.search(key):
        raise failure(errno.EILSEQ)
    if len(key.encode()) > _LONGEST_KEY or len(posixpath.basename(key).encode()) > LONGEST_NAME:
        raise failure(errno.ENAMETOOLONG)


class Tree:
    """Looks up and changes the mount's files and folders.

    `lock` guards all state, the spool's included, and is never held while the server is asked.
    The kernel looks each name up first, and checks that an operation suits what it found.
    """

    def __init__(self, rclone: Rclone, spool: Spool) -> None:
        self.rclone, self.spool, self.lock = rclone, spool, threading.Condition()
        self.listings = Listings(rclone, self.lock)
        self.root = Inode("", is_folder=True)
        self.inodes = {"": self.root}  # Those that the kernel knows, and that still have a name.
        self.busy: set[str] = set()  # Keys that are being uploaded or deleted.
        self._moving: list[str] = []  # Keys that a rename has to itself, with all below them.

    def is_moving(self, key: str) -> bool:
        return any(is_within(key, top) for top in self._moving)

    def is_named(self, inode: Inode) -> bool:
        """Whether its key still leads to it: it has been neither deleted nor replaced."""
        return self.inodes.get(inode.key) is inode

    def is_unsent(self, inode: Inode) -> bool:
        return inode.key in self.spool.uploads and self.is_named(inode)

    @contextlib.contextmanager
    def changing(self, inode: Inode, name: str = "") -> Iterator[str]:
        """Holds the lock, once no rename is in the way, and gives the key."""
        with self.lock:
            self.lock.wait_for(lambda: not self.is_moving(posixpath.join(inode.key, name)))
            yield posixpath.join(inode.key, name) if name else inode.key

    def lookup(self, parent: Inode, name: str) -> Inode:
        while True:
            key = posixpath.join(parent.key, name)
            _require_valid(key)
            with self.lock:
                if found := self._local(key):
                    return found
            listing = self.listings.covering(key)
            if not listing.has(name) and caller.spans_nodes():
                self.listings.probe(key, folder_too=True)
            with self.lock:
                if key == posixpath.join(parent.key, name):  # Unless a folder above has been renamed meanwhile.
                    return self._local(key) or self._remote(key, listing)

    def _local(self, key: str) -> Inode | None:
        if (known := self.inodes.get(key)) and known.writers:
            return known
        if key in self.spool.uploads:
            return self._inode(key, False)
        return self._inode(key, True) if self.spool.path(key).is_dir() else None

    def _remote(self, key: str, listing: Listing) -> Inode:
        name = posixpath.basename(key)
        if f"{name}/" in listing.entries and f"{key}/" not in self.spool.deletes:
            return self._inode(key, True)
        if not (found := listing.entries.get(name)) or key in self.spool.deletes:
            raise failure(errno.ENOENT)
        if (known := self.inodes.get(key)) and known.stored != found:  # Another node has replaced it.
            del self.inodes[key]
        inode = self._inode(key, False)
        inode.stored = found
        return inode

    def _inode(self, key: str, is_folder: bool) -> Inode:
        if key not in self.inodes or self.inodes[key].is_folder != is_folder:
            self.inodes[key] = Inode(key, is_folder)
        return self.inodes[key]

    def entries(self, folder: str) -> dict[str, Object | None]:
        """What a folder holds, as `Rclone.entries` gives it. A file in the spool has None."""
        listing = self.listings.fresh(folder, anew=caller.spans_nodes())
        with self.lock:
            found = {
                name: stored
                for name, stored in listing.entries.items()
                if posixpath.join(folder, name) not in self.spool.deletes
            }
            try:
                spooled = list(os.scandir(self.spool.path(folder)))
            except (FileNotFoundError, NotADirectoryError):
                spooled = []
            for entry in spooled:  # Each hides the bucket's entry of its name, be that a file or a folder.
                found.pop(entry.name, None)
                found.pop(f"{entry.name}/", None)
                found[f"{entry.name}/" if entry.is_dir() else entry.name] = None
        return found

    def attributes(self, inode: Inode) -> tuple[int, int, int]:
        """Its mode, its size, and when it was modified, in nanoseconds."""
        if inode.is_folder:
            return stat.S_IFDIR | 0o770, 0, 946_684_800 * 10**9  # The time that rclone gives them.
        with self.lock:
            if inode.fd is not None or self.is_unsent(inode):
                found = os.stat(self.spool.path(inode.key) if inode.fd is None else inode.fd)
                return stat.S_IFREG | 0o660, found.st_size, found.st_mtime_ns
            if not inode.stored:
                raise failure(errno.ESTALE)
            return stat.S_IFREG | 0o660, inode.stored.size, inode.stored.modified * 10**9

    def create(self, parent: Inode, name: str, user: int) -> Inode:
        with self.changing(parent, name) as key:
            _require_valid(key)
            file = self.spool.temporary()
            file.touch()
            self.spool.add(file, key, user, is_new=key not in self.busy)
            self.inodes[key] = Inode(key)
            return self.inodes[key]

    def mkdir(self, parent: Inode, name: str) -> Inode:
        with self.changing(parent, name) as key:
            _require_valid(key)
            self.spool.make_folder(key)
            self.listings.set_empty(key)
            return self._inode(key, True)

    def unlink(self, parent: Inode, name: str, user: int) -> None:
        with self.changing(parent, name) as key:
            self.spool.make_folder(parent.key)
            self.spool.delete(key, user, self.inodes[key].stored if key in self.inodes else None)
            self.spool.drop(key)
            self.inodes.pop(key, None)

    def rmdir(self, parent: Inode, name: str, user: int) -> None:
        if self.entries(posixpath.join(parent.key, name)):
            raise failure(errno.ENOTEMPTY)
        with self.changing(parent, name) as key:
            self.spool.make_folder(parent.key)
            self.spool.delete(f"{key}/", user, None)
            with contextlib.suppress(FileNotFoundError):
                self.spool.path(key).rmdir()
            self.inodes.pop(key, None)

    def rename(self, parent: Inode, name: str, new_parent: Inode, new_name: str, user: int) -> None:
        """What is unsent only changes its name. What the bucket has is copied there now, and deleted in its turn."""
        source = self.lookup(parent, name)
        with self._reserved((parent, name), (new_parent, new_name)) as (old, new):
            if source.is_folder and new in self.inodes and self.entries(new):
                raise failure(errno.ENOTEMPTY)
            below = dict(self._walk(old)) if source.is_folder else {old: source.stored}
            moves = {key: new + key.removeprefix(old) for key in below}
            for key in moves.values():
                _require_valid(key.removesuffix("/"))
            stored = [key for key in below if key not in self.spool.uploads and not key.endswith("/")]
            copies = self._copy({key: moves[key] for key in stored}, user, source.is_folder)
            with self.lock:
                self._move(below, moves, copies, user)

    @contextlib.contextmanager
    def _reserved(self, *places: tuple[Inode, str]) -> Iterator[list[str]]:
        """Keep all other changes away from these names and what is below them, and give their keys."""

        def keys() -> list[str]:
            return [posixpath.join(parent.key, name) for parent, name in places]

        def overlaps() -> bool:
            return any(is_within(a, b) or is_within(b, a) for a in keys() for b in self._moving)

        with self.lock:
            self.lock.wait_for(lambda: not overlaps())
            reserved = keys()
            self._moving += reserved
        try:
            yield reserved
        finally:
            with self.lock:
                self._moving = [key for key in self._moving if key not in reserved]
                self.lock.notify_all()

    def _walk(self, folder: str) -> Iterator[tuple[str, Object | None]]:
        """The keys below a folder, and its own. Each folder comes after what is in it."""
        for name, stored in self.entries(folder).items():
            if name.endswith("/"):
                yield from self._walk(f"{folder}/{name[:-1]}")
            else:
                yield f"{folder}/{name}", stored
        yield f"{folder}/", None

    def _copy(self, moves: dict[str, str], user: int, is_folder: bool) -> dict[str, Object]:
        """Copy objects within the bucket, and give each copy by its key. A folder is copied whole or not at all."""

        def copy(old: str) -> Object:
            with self.lock:
                self.lock.wait_for(lambda: moves[old] not in self.busy)
            return self.rclone.patiently(lambda: self.store(moves[old], lambda: self.rclone.copy(old, moves[old])))

        if not is_folder:
            return {new: copy(old) for old, new in moves.items()}
        try:
            with ThreadPoolExecutor(16) as pool:
                return dict(zip(moves.values(), pool.map(copy, moves), strict=True))
        except OSError:
            with self.lock:
                for key in moves.values():
                    self.spool.delete(key, user, None)
            raise

    def store(self, key: str, send: Callable[[], None]) -> Object:
        """Call `send` to upload or copy to a key, and give the object that it has made."""
        try:
            send()
        except Unavailable:
            self._make_way(key)
            raise
        if not (found := self.rclone.stat(key)):
            raise Unavailable("it was deleted as it arrived")
        return found

    def newer_version(self, key: str, change: Change) -> Object | None:
        """What was written elsewhere after this change, such as by a job's next attempt. The later write holds."""
        found = self.rclone.stat(key, as_written=True)
        if found and found.modified > change.last + _CLOCKS_AGREE_WITHIN:
            return self.rclone.stat(key)
        return None

    def delete_unless_newer(self, key: str, change: Change) -> Object | None:
        """Delete an object, but spare and give what another node has put there while the delete waited."""
        if change.version:
            found = self.rclone.stat(key)
            if found and found != change.version and found.modified >= int(change.last):
                return found
        elif newer := self.newer_version(key, change):
            return newer
        self.rclone.delete(key)
        return None

    def _make_way(self, key: str) -> None:
        """Carry out now the pending deletes above and below a key.

        A server that keeps objects as files cannot have both `a` and `a/b`, so those cannot wait their turn.
        """
        with self.lock:
            waiting = (each for each in self.spool.deletes if each not in self.busy and not each.endswith("/"))
            nested = (each for each in waiting if each != key and (is_within(each, key) or is_within(key, each)))
            blocking = {each: self.spool.deletes[each] for each in nested}
            self.busy.update(blocking)
        try:
            for each, change in blocking.items():
                self.delete_unless_newer(each, change)
        finally:
            with self.lock:
                self.busy.difference_update(blocking)
                self.lock.notify_all()

    def _move(
        self, below: dict[str, Object | None], moves: dict[str, str], copies: dict[str, Object], user: int
    ) -> None:
        """The local part of a rename, once the bucket has its `copies`. `moves` has the new key for each of `below`."""
        spool, now = self.spool, time.time()
        old, new = (key.removesuffix("/") for key in next(reversed(moves.items())))  # The last is the top.
        unsent = [key for key in moves if key in spool.uploads]
        folders = [key for key in moves if key.endswith("/")]
        for key in (old if folders else posixpath.dirname(old), posixpath.dirname(new)):
            spool.make_folder(key)
        for key in copies:
            spool.drop(key)
            spool.cancel_delete(key)
        try:
            for key, stored in below.items():
                spool.delete(key, user, stored)
            for key in unsent:  # After a restart, only this time says whether the bucket's version is later.
                os.utime(spool.path(key), (now, now))
            if folders or unsent:
                spool.path(old).replace(spool.path(new))
        except OSError:  # As on a full disk. The unsent files keep their old names, so those must not be deleted.
            for key in below:
                spool.cancel_delete(key)
            raise
        if unsent:
            earliest = min(spool.uploads[key].order for key in unsent)
            for key in unsent:
                spool.renamed(key, moves[key], user)
            spool.postpone_after(earliest)
        for key in folders:
            spool.make_folder(moves[key][:-1])
            self.listings.set_empty(moves[key][:-1])
        for key, found in copies.items():
            self.listings.learn(key, found)
            spool.prune(key)
        self.inodes.pop(new, None)
        for key in moves:
            spool.postpone(key)  # The old name goes only once the new one has arrived.
            if inode := self.inodes.pop(key.removesuffix("/"), None):
                inode.key = moves[key].removesuffix("/")
                inode.stored = copies.get(inode.key)
                self.inodes[inode.key] = inode
