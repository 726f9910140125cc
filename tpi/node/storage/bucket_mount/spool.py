"""The changes that the bucket lacks. They are on the node's disk before they are acknowledged, so they outlast a boot.

`unsent/KEY` is a file to upload, and a file in `deleted/` names a key to delete. Where both exist, the first holds.
"""

import contextlib
import itertools
import json
import os
import posixpath
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from tpi.files import DAMAGED, read_json, write_atomic
from tpi.node.storage.bucket_mount.rclone import Object
from tpi.node.storage.bucket_uploads import Mount

_numbers = itertools.count()


@dataclass(eq=False)
class Change:
    """To one key. Its times are of the clock, like those of jobs."""

    users: set[int]
    first: float = field(default_factory=time.time)
    last: float = field(default_factory=time.time)
    order: int = field(default_factory=lambda: next(_numbers))
    is_new: bool = False  # The bucket cannot have any version of it.
    doomed: Object | None = None  # The version to delete, if that is known.
    rewritten: float | None = None  # When it first changed after its upload had begun.
    failing_since: float | None = None
    not_before: float = 0


class Spool:
    """Keys of folders end in a slash. One in `deletes` hides the folder until what was in it has been deleted."""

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
            try:
                key, doomed = read_json(note)
            except DAMAGED:  # The power failed as it was written.
                key = ""
            if not key or key in self.uploads or note != mount.delete_note(key):
                note.unlink()
            else:
                self.deletes[key] = Change({0}, first=0, last=note.stat().st_mtime, doomed=doomed and Object(*doomed))
        for key in [key for key in self.deletes if key.endswith("/")]:
            self.postpone(key)

    def path(self, key: str) -> Path:
        return self._mount.spool / key

    def temporary(self) -> Path:
        return self._temporary / str(next(_numbers))

    def make_folder(self, key: str) -> None:
        self.path(key).mkdir(parents=True, exist_ok=True)
        while key:
            self.keep(f"{key}/")
            key = posixpath.dirname(key)

    def add(self, file: Path, key: str, user: int, is_new: bool = False) -> None:
        self.make_folder(posixpath.dirname(key))
        file.replace(self.path(key))
        if key not in self.uploads:
            self.uploads[key] = Change({user}, is_new=is_new and key not in self.deletes)
        self.keep(key)
        self.touch(key, user)

    def touch(self, key: str, user: int) -> None:
        change = self.uploads[key]
        change.users.add(user)
        change.last = time.time()
        change.rewritten = change.rewritten or change.last

    def follow(self, old: str, new: str, user: int) -> None:
        """The file has been moved in `unsent/`."""
        before = self.uploads.pop(old)
        self.uploads.pop(new, None)
        self.uploads[new] = Change(before.users | {user}, first=before.first)
        self.keep(new)

    def delete(self, key: str, user: int, doomed: Object | None) -> None:
        """Call this before the file in `unsent/`, if there is one, is removed or moved."""
        if not (key in self.uploads and self.uploads[key].is_new):
            doomed = None if key in self.uploads else doomed
            write_atomic(self._mount.delete_note(key), json.dumps([key, doomed]), durable=False)
            self.deletes.pop(key, None)
            self.deletes[key] = Change({user}, doomed=doomed)

    def postpone(self, key: str) -> None:
        """If it is to be deleted, that comes after all other changes."""
        if change := self.deletes.pop(key, None):
            change.order = next(_numbers)
            self.deletes[key] = change

    def keep(self, key: str) -> None:
        """It is not to be deleted, or has been."""
        if self.deletes.pop(key, None):
            self._mount.delete_note(key).unlink(missing_ok=True)

    def drop(self, key: str) -> None:
        if self.uploads.pop(key, None):
            self.path(key).unlink(missing_ok=True)

    def prune(self, key: str) -> None:
        """The bucket has this key, and so its folders. Only those that are empty have to be remembered here."""
        with contextlib.suppress(OSError):
            while key := posixpath.dirname(key):
                os.rmdir(self.path(key))
