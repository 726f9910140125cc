"""Bringing the bucket into line with the spool. Each key has one request at a time, and none is ever given up."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tpi.formats.bucket_uploads import UploadReport
from tpi.node.storage import bucket_uploads
from tpi.node.storage.bucket_mount import caller
from tpi.node.storage.bucket_mount.spool import Change
from tpi.node.storage.bucket_mount.tree import Inode, Tree

log = logging.getLogger(__name__)

SETTLE = 0.5  # Seconds after the last write, in which a file is often renamed or opened again.
LONGEST_PAUSE = 3  # Between two tries.
_UNSETTLED_FOR = 30  # A file that keeps changing is uploaded this often.
_AT_ONCE = 16
_NAMED = 10  # Keys in a report.
_KEPT_FREE = 0.1  # Of the disk.


class _Task(NamedTuple):
    key: str
    change: Change
    run: Callable[[], None]


class Uploader:
    """Threads that take the spool's changes in their order, and upload or delete until each has succeeded."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._spool = tree, tree.spool
        self._done = 0
        self._finished: dict[int, float] = {}  # For each user, when a change of theirs last arrived.
        self._failing_since = math.inf  # Of all uploads, since the last that succeeded.
        self._last_error = ""
        self._polling = threading.Lock()  # One idle thread looks for work, and the others wait for it.

    def start(self) -> None:
        for _ in range(_AT_ONCE):
            threading.Thread(target=self._work, daemon=True).start()

    def _is_open(self, key: str) -> bool:
        """Whether it may still be written to, and so is not to be uploaded yet."""
        inode = self._tree.inodes.get(key)
        return bool(inode and inode.writers and not inode.is_awaited)

    def _is_due(self, key: str, change: Change, now: float) -> bool:
        inode = self._tree.inodes.get(key)
        if inode and inode.is_awaited:
            return True
        return abs(now - change.last) > SETTLE or now > change.first + _UNSETTLED_FOR

    def _work(self) -> None:
        while True:
            key, change, run = self._await_task()
            try:
                run()
            except Exception as error:  # Even after a bug, the change is kept and tried again.
                self._failed(key, change, error)
            else:
                self._done, self._failing_since = self._done + 1, math.inf
            finally:
                with self._tree.lock:
                    self._tree.busy.remove(key)
                    self._tree.lock.notify_all()
            if change.failing_since:  # Or an outage with many files waiting would keep a core busy.
                time.sleep(0.2)

    def _await_task(self) -> _Task:
        with self._polling:
            while True:
                with self._tree.lock:
                    if task := self._next():
                        self._tree.busy.add(task.key)
                        return task
                time.sleep(0.02 if self._spool.uploads or self._spool.deletes else 0.1)

    def _failed(self, key: str, change: Change, error: Exception) -> None:
        now = time.time()
        change.failing_since = change.failing_since or now
        self._failing_since = min(self._failing_since, now)
        change.not_before = now + min(LONGEST_PAUSE, 0.1 + now - change.failing_since)
        if (ending := str(error).strip()[-30:]) != self._last_error:  # Its start names the key.
            self._last_error = ending
            log.warning("%s is tried again: %r", key, error, exc_info=not isinstance(error, OSError))

    def _arrived(self, change: Change) -> None:
        """Call this under the lock that takes the change off the spool, so that a report sees both or neither."""
        self._finished |= dict.fromkeys(change.users, time.time())

    def _next(self) -> _Task | None:
        """The next change that can be sent now.

        A delete waits for the uploads before it, so that a new checkpoint is there before the old one goes.
        A folder's delete also waits for the deletes within it.
        """
        tree, now, first_upload = self._tree, time.time(), math.inf

        def is_free(key: str, change: Change) -> bool:
            return key not in tree.busy and change.not_before <= now and not tree.is_moving(key)

        due = None
        for key, change in self._spool.uploads.items():
            if key in tree.busy or not self._is_open(key):
                first_upload = min(first_upload, change.order)
                if is_free(key, change) and self._is_due(key, change, now):
                    due = key, change
                    break
        waiting: list[str] = []
        for key, change in self._spool.deletes.items():
            if change.order > first_upload:
                break
            if is_free(key, change) and not (key.endswith("/") and any(each.startswith(key) for each in waiting)):
                return _Task(key, change, partial(self._delete, key, change))
            waiting.append(key)
        return self._begin_upload(*due) if due else None

    def _begin_upload(self, key: str, change: Change) -> _Task | None:
        """The upload reads from a hard link, which no rename disturbs, and which makes a writer take a copy."""
        link = self._spool.temporary()
        try:
            os.link(self._spool.path(key), link)
        except OSError as error:
            self._failed(key, change, error)
            return None
        change.is_new, change.rewritten = False, None
        return _Task(key, change, partial(self._upload, key, change, link))

    def _upload(self, key: str, change: Change, link: Path) -> None:
        tree, spool = self._tree, self._spool
        try:
            is_late = change.failing_since or not change.first or time.time() > change.last + _UNSETTLED_FOR
            newer = tree.newer_version(key, change) if is_late else None
            stored = newer or tree.store(key, lambda: tree.rclone.upload(link, key))
            with tree.lock:
                tree.listings.learn(key, stored)
                self._arrived(change)
                change.failing_since = None
                if spool.uploads.get(key) is not change or tree.is_moving(key):
                    return
                if change.rewritten:
                    spool.requeue(key)
                    return
                spool.drop(key)
                spool.prune(key)
                if newer:
                    self._give_way(key)
                elif inode := tree.inodes.get(key):
                    inode.stored = stored
        finally:
            link.unlink()

    def _give_way(self, key: str) -> None:
        """Have the key lead to the bucket's newer version, in place of the one that this node has dropped."""
        log.warning("%s is not uploaded, since the bucket has a version that was written later.", key)
        inode = self._tree.inodes.get(key)
        if inode and inode.writers:  # It was opened meanwhile. What is written to it now is later still.
            inode.stored = None
        else:
            self._tree.inodes.pop(key, None)

    def _delete(self, key: str, change: Change) -> None:
        tree = self._tree
        spared = None if key.endswith("/") else tree.delete_unless_newer(key, change)
        with tree.lock:
            tree.listings.learn(key, spared or False)
            self._arrived(change)
            if self._spool.deletes.get(key) is change:
                self._spool.cancel_delete(key)

    def report(self, user: int, since: float, until: float) -> UploadReport:
        """How far a user's changes between these times are, for `bucket_uploads.flush`.

        What root has changed may be any job's. A file that is still open is another job's.
        """
        with self._tree.lock:
            changes = [*self._spool.uploads.items(), *self._spool.deletes.items()]
            changes = [(key, change) for key, change in changes if not self._is_open(key)]
            busy = set(self._tree.busy)
        left = {
            key: change
            for key, change in changes
            if change.users & {user, 0} and change.last >= since - 0.02 and change.first <= until
        }
        overdue = time.time() - bucket_uploads.patience()
        failing = [change.failing_since or math.inf for change in left.values()]
        if busy.isdisjoint(left):  # They may never get their turn.
            failing.append(self._failing_since)
        return {
            "left": list(left)[:_NAMED],
            "failing": min(failing, default=math.inf) < overdue,
            "progress": self._progress() if left else None,
            "finished": max(self._finished.get(each, 0) for each in (user, 0)),
        }

    def send_now(self, inode: Inode) -> None:
        """Upload a file that is still open, and wait for that unless uploads have stalled."""
        tree, patience = self._tree, bucket_uploads.patience()
        progress, last_progress = None, time.time()
        with inode.writing:
            inode.is_awaited = True
            try:
                while time.time() < min(last_progress, self._failing_since) + patience and not caller.is_dying():
                    with tree.lock:
                        if tree.lock.wait_for(lambda: not tree.is_unsent(inode), 0.5):
                            return
                        if (self._spool.uploads[inode.key].failing_since or math.inf) + patience < time.time():
                            return
                    if (current := self._progress()) != progress:
                        progress, last_progress = current, time.time()
            finally:
                with tree.lock:
                    inode.is_awaited = False

    def _progress(self) -> list[int]:
        return [self._done, self._tree.rclone.bytes_sent()]

    def await_room(self) -> None:
        """Wait while the disk is nearly full and uploads are emptying it. Call this before making a new file."""
        while True:
            disk = os.statvfs(self._spool.path(""))
            if disk.f_bavail >= disk.f_blocks * _KEPT_FREE or caller.is_dying():
                return
            with self._tree.lock:
                closed = {key: change for key, change in self._spool.uploads.items() if not self._is_open(key)}
                size = sum(self._spool.path(key).stat().st_size for key in closed)
            if size < disk.f_bavail * disk.f_frsize / 10 or any(change.failing_since for change in closed.values()):
                return
            time.sleep(0.2)
