"""The changes that the bucket lacks. They are on the node's disk before they are acknowledged, so they outlast a boot.

`unsent/KEY` is a file to upload, and a file in `deleted/` names a key to delete. Where both exist, the first holds.
"""

import errno
import itertools
import json
import logging
import os
import posixpath
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from tpi.files import write_atomic
from tpi.formats import parsing
from tpi.node.storage.bucket_mount.rclone import Object
from tpi.node.storage.bucket_uploads import Mount, read_delete_note

log = logging.getLogger(__name__)

_numbers = itertools.count()


@dataclass(eq=False)
class Change:
    """A pending upload or delete of one key. Its times are of the wall clock, like those of jobs."""

    users: set[int]  # Who made it. Root stands for anyone.
    first: float = field(default_factory=time.time)  # 0 if it is from before the service started.
    last: float = field(default_factory=time.time)
    order: int = field(default_factory=lambda: next(_numbers))
    is_new: bool = False  # The bucket cannot have any version of it.
    version: Object | None = None  # The version to delete, if that is known.
    rewritten: float | None = None  # When it first changed after its upload had begun.
    rewrite_order: int = 0  # The place of that change among all others.
    failing_since: float | None = None
    not_before: float = 0


class Spool:
    """The pending uploads and deletes, in memory and on the disk. Hold the tree's lock to use it.

    Keys of folders end in a slash. One in `deletes` hides the folder until what was in it has been deleted.
    """

    def __init__(self, mount: Mount) -> None:
        self._mount, self._temporary = mount, mount.cache / "temporary"
        shutil.rmtree(self._temporary, ignore_errors=True)
        for folder in (mount.spool, mount.deleted, self._temporary):
            folder.mkdir(parents=True, exist_ok=True)
        self.uploads: dict[str, Change] = {}  # Like `deletes`, in their order.
        self.deletes: dict[str, Change] = {}
        for key, file in mount.spooled():
            self.uploads[key] = Change({0}, first=0, last=file.stat().st_mtime)
        for note in list(mount.deleted.iterdir()):
            self._load_delete(note)
        for key in [key for key in self.deletes if key.endswith("/")]:
            self.postpone(key)

    def _load_delete(self, note: Path) -> None:
        try:
            key, version = read_delete_note(note)
        except parsing.Damaged as error:  # The power failed as it was written.
            log.warning("A pending delete is dropped: %s", error)
            note.unlink()
            return
        if not key or key in self.uploads or note != self._mount.delete_note(key):
            note.unlink()
        else:
            stored = Object(*version) if version else None
            self.deletes[key] = Change({0}, first=0, last=note.stat().st_mtime, version=stored)

    def path(self, key: str) -> Path:
        return self._mount.spool / key

    def temporary(self) -> Path:
        """A new path on the spool's disk, whose file does not outlast the service."""
        return self._temporary / str(next(_numbers))

    def make_folder(self, key: str) -> None:
        self.path(key).mkdir(parents=True, exist_ok=True)
        while key:
            self.cancel_delete(f"{key}/")
            key = posixpath.dirname(key)

    def add(self, file: Path, key: str, user: int, is_new: bool = False) -> None:
        """Move a temporary file into the spool, to be uploaded as `key`."""
        self.make_folder(posixpath.dirname(key))
        file.replace(self.path(key))
        if key not in self.uploads:
            self.uploads[key] = Change({user}, is_new=is_new and key not in self.deletes)
        self.cancel_delete(key)
        self.touch(key, user)

    def touch(self, key: str, user: int) -> None:
        """Record that an unsent file is being changed."""
        change = self.uploads[key]
        change.users.add(user)
        change.last = time.time()
        if not change.rewritten:
            change.rewritten, change.rewrite_order = change.last, next(_numbers)

    def requeue(self, key: str) -> None:
        """Have a file uploaded again, since it changed during its upload. Deletes since that change wait for it."""
        sent = self.uploads.pop(key)
        self.uploads[key] = Change(sent.users, first=sent.rewritten or sent.last, last=sent.last)
        self.postpone_after(sent.rewrite_order)

    def renamed(self, old: str, new: str, user: int) -> None:
        """Record that an unsent file has been renamed in `unsent/`. An upload that it replaces keeps its turn."""
        before = self.uploads.pop(old)
        change = self.uploads.setdefault(new, Change(set()))
        change.users |= before.users
        change.first = min(change.first, before.first)
        self.touch(new, user)
        self.cancel_delete(new)

    def delete(self, key: str, user: int, version: Object | None) -> None:
        """Have a key deleted from the bucket. Call this before its file in `unsent/`, if any, is removed or moved."""
        if not (key in self.uploads and self.uploads[key].is_new):
            version = None if key in self.uploads else version
            write_atomic(self._mount.delete_note(key), json.dumps([key, version]), durable=False)
            self.deletes.pop(key, None)
            self.deletes[key] = Change({user}, version=version)

    def postpone(self, key: str) -> None:
        """If it is to be deleted, that comes after all other changes."""
        if change := self.deletes.pop(key, None):
            change.order = next(_numbers)
            self.deletes[key] = change

    def postpone_after(self, order: int) -> None:
        """Postpone the deletes after this place in the order, since an upload that they wait for has left it."""
        later = list(itertools.takewhile(lambda key: self.deletes[key].order > order, reversed(self.deletes)))
        for key in reversed(later):
            self.postpone(key)

    def cancel_delete(self, key: str) -> None:
        """Forget a pending delete, since the key is in use again or the delete is done."""
        if self.deletes.pop(key, None):
            self._mount.delete_note(key).unlink(missing_ok=True)

    def drop(self, key: str) -> None:
        """Remove a pending upload with its file."""
        if self.uploads.pop(key, None):
            self.path(key).unlink(missing_ok=True)

    def prune(self, key: str) -> None:
        """Remove the spool's empty folders above a key that the bucket has. The bucket now shows those folders."""
        while key := posixpath.dirname(key):
            try:
                os.rmdir(self.path(key))
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.ENOENT):
                    log.warning("A folder stays in the spool: %s", error)
                return
