"""Bringing the bucket into line with the spool. Each key has one request at a time, and none is ever given up."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tpi.node.storage import bucket_uploads
from tpi.node.storage.bucket_mount import caller
from tpi.node.storage.bucket_mount.rclone import Object
from tpi.node.storage.bucket_mount.spool import Change
from tpi.node.storage.bucket_mount.tree import Inode, Tree

SETTLE = 0.5  # Seconds after the last write, in which a file is often renamed or opened again.
LONGEST_PAUSE = 3  # Between two tries.
_UNSETTLED_FOR = 30  # A file that keeps changing is uploaded this often.
_CLOCKS_AGREE_WITHIN = 2
_AT_ONCE = 16
_NAMED = 10
_KEPT_FREE = 0.1  # Of the disk.

Task = tuple[str, Change, Callable[[], None]]


class Uploader:
    def __init__(self, tree: Tree) -> None:
        self._tree, self._spool = tree, tree.spool
        self._done, self._finished = 0, dict[int, float]()  # For each user, when a change of theirs last arrived.
        self._said, self._failing_since = "", math.inf  # Of all uploads, since the last that succeeded.
        self._looking = threading.Lock()

    def start(self) -> None:
        for _ in range(_AT_ONCE):
            threading.Thread(target=self._work, daemon=True).start()

    def _is_open(self, key: str) -> bool:
        return bool((inode := self._tree.inodes.get(key)) and inode.writers and not inode.is_awaited)

    def _is_due(self, key: str, change: Change, now: float) -> bool:
        is_awaited = bool((inode := self._tree.inodes.get(key)) and inode.is_awaited)
        return is_awaited or abs(now - change.last) > SETTLE or now > change.first + _UNSETTLED_FOR

    def _work(self) -> None:
        while True:
            key, change, act = self._await_task()
            try:
                act()
            except Exception as error:
                self._failed(key, change, error)
            else:
                self._done, self._failing_since = self._done + 1, math.inf
                self._finished |= dict.fromkeys(change.users, time.time())
            finally:
                with self._tree.lock:
                    self._tree.busy.remove(key)
                    self._tree.lock.notify_all()
            if change.failing_since:  # Or an outage with many files waiting would keep a core busy.
                time.sleep(0.2)

    def _await_task(self) -> Task:
        with self._looking:
            while True:
                with self._tree.lock:
                    if task := self._next():
                        self._tree.busy.add(task[0])
                        return task
                time.sleep(0.02 if self._spool.uploads or self._spool.deletes else 0.1)

    def _failed(self, key: str, change: Change, error: Exception) -> None:
        now = time.time()
        change.failing_since = change.failing_since or now
        self._failing_since = min(self._failing_since, now)
        change.not_before = now + min(LONGEST_PAUSE, 0.1 + now - change.failing_since)
        if (said := str(error).strip()[-30:]) != self._said:  # Its start names the key.
            self._said = said
            print(f"{key}: {error!r}", file=sys.stderr, flush=True)

    def _next(self) -> Task | None:
        """A delete waits for the uploads before it, so that a new checkpoint is there before the old one goes."""
        tree, now, first_upload = self._tree, time.time(), math.inf

        def is_free(key: str, change: Change) -> bool:
            return key not in tree.busy and change.not_before <= now and not tree.is_moving(key)

        due = None
        for key, change in self._spool.uploads.items():
            if not self._is_open(key):
                first_upload = min(first_upload, change.order)
                if is_free(key, change) and self._is_due(key, change, now):
                    due = key, change
                    break
        passed: list[str] = []
        for key, change in self._spool.deletes.items():
            if change.order > first_upload:
                break
            if is_free(key, change) and not (key.endswith("/") and any(each.startswith(key) for each in passed)):
                return key, change, partial(self._delete, key, change)
            passed.append(key)
        if not due:
            return None
        key, change = due
        try:
            os.link(self._spool.path(key), link := self._spool.temporary())
        except OSError as error:
            self._failed(key, change, error)
            return None
        change.is_new, change.rewritten = False, None
        return key, change, partial(self._upload, key, change, link)

    def _upload(self, key: str, change: Change, link: Path) -> None:
        tree, spool = self._tree, self._spool
        try:
            is_late = change.failing_since or not change.first or time.time() > change.last + _UNSETTLED_FOR
            newer = self._successor(key, change) if is_late else None
            stored = newer or tree.store(key, lambda: tree.rclone.upload(link, key))
            with tree.lock:
                tree.listings.learn(key, stored)
                change.failing_since = None
                if spool.uploads.get(key) is not change or tree.is_moving(key):
                    return
                if change.rewritten:
                    spool.uploads[key] = Change(spool.uploads.pop(key).users, change.rewritten, change.last)
                    return
                spool.drop(key)
                spool.prune(key)
                if newer:
                    tree.inodes.pop(key, None)
                elif inode := tree.inodes.get(key):
                    inode.stored = stored
        finally:
            link.unlink()

    def _successor(self, key: str, change: Change) -> Object | None:
        """What was written elsewhere after this change, such as by a job's next attempt. The later write holds."""
        found = self._tree.rclone.stat(key, as_written=True)
        return self._tree.rclone.stat(key) if found and found.modified > change.last + _CLOCKS_AGREE_WITHIN else None

    def _delete(self, key: str, change: Change) -> None:
        """It spares what another node has put there while the delete waited."""
        tree = self._tree
        spared = None
        if change.doomed:
            found = tree.rclone.stat(key)
            spared = found if found and found != change.doomed and found.modified >= int(change.last) else None
        elif not key.endswith("/"):
            spared = self._successor(key, change)
        if not spared and not key.endswith("/"):
            tree.rclone.delete(key)
        with tree.lock:
            tree.listings.learn(key, spared or False)
            if self._spool.deletes.get(key) is change:
                self._spool.keep(key)

    def report(self, user: int, since: float, until: float) -> dict[str, Any]:
        """For bucket_uploads.flush. What root has changed may be any job's. A file that is still open is another's."""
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
        failing.append(self._failing_since if busy.isdisjoint(left) else math.inf)  # They may never get their turn.
        return {
            "left": list(left)[:_NAMED],
            "failing": min(failing) < overdue,
            "progress": self._progress() if left else None,
            "finished": max(self._finished.get(each, 0) for each in (user, 0)),
        }

    def send_now(self, inode: Inode) -> None:
        """Waits for the upload of a file that is still open, unless uploads have stalled."""
        tree, patience, progress, moved = self._tree, bucket_uploads.patience(), None, time.time()
        with inode.writing:
            inode.is_awaited = True
            try:
                while time.time() < min(moved, self._failing_since) + patience and not caller.is_dying():
                    with tree.lock:
                        if tree.lock.wait_for(lambda: not tree.is_unsent(inode), 0.5):
                            return
                        if (self._spool.uploads[inode.key].failing_since or math.inf) + patience < time.time():
                            return
                    if progress != (progress := self._progress()):
                        moved = time.time()
            finally:
                with tree.lock:
                    inode.is_awaited = False

    def _progress(self) -> list[int]:
        return [self._done, self._tree.rclone.bytes_sent()]

    def await_room(self) -> None:
        """A new file waits while the disk is nearly full and uploads are emptying it."""
        while (
            disk := os.statvfs(self._spool.path(""))
        ).f_bavail < disk.f_blocks * _KEPT_FREE and not caller.is_dying():
            with self._tree.lock:
                closed = [change for key, change in self._spool.uploads.items() if not self._is_open(key)]
                size = sum(
                    self._spool.path(key).stat().st_size for key in self._spool.uploads if not self._is_open(key)
                )
            if size < disk.f_bavail * disk.f_frsize / 10 or any(change.failing_since for change in closed):
                return
            time.sleep(0.2)
