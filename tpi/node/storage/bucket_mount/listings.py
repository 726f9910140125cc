"""What the bucket holds, as last heard, and as this node has changed it since."""

import math
import posixpath
import threading
import time

from tpi.node.storage.bucket_mount.rclone import Object, Rclone, Unavailable
from tpi.node.storage.bucket_uploads import SEEN_WITHIN

FRESH_FOR = SEEN_WITHIN / 2  # The kernel believes an answer for as long again.
_ONE_REQUEST = 1000  # Entries.
_KEPT_FOR = 24 * 3600  # An old listing lets a job go on writing through a long outage.
_MOST_KEPT = 1_000_000  # Entries.


class Listing:
    def __init__(self) -> None:
        self.entries: dict[str, Object | None] = {}  # As Rclone.entries gives them.
        self.heard, self.used = -math.inf, time.monotonic()
        self.asked = -math.inf  # When the question was put that was last heard.
        self.fetching = threading.Lock()
        self.changes: list[dict[str, Object | bool]] = []  # For each question under way, ours since it was asked.

    def is_fresh(self) -> bool:
        return time.monotonic() < self.heard + FRESH_FOR

    def has(self, name: str) -> bool:
        return name in self.entries or f"{name}/" in self.entries

    def note(self, name: str, now: Object | bool) -> None:
        """True is a folder, and False is nothing."""
        if now is False:
            self.entries.pop(name, None)
        else:
            self.entries[name] = now if isinstance(now, Object) else None


class Listings:
    """`fresh`, `about` and `probe` may ask the server. Hold `lock` for all else, and to read a listing's entries."""

    def __init__(self, rclone: Rclone, lock: threading.Condition) -> None:
        self._rclone, self._lock = rclone, lock
        self._known: dict[str, Listing] = {}

    def _of(self, folder: str) -> Listing:
        with self._lock:
            listing = self._known.get(folder) or self._known.setdefault(folder, Listing())
            listing.used = time.monotonic()
            return listing

    def fresh(self, folder: str, *, anew: bool = False) -> Listing:
        """Or the last that was heard, if the server has been away for too long."""
        listing, since = self._of(folder), time.monotonic() if anew else -math.inf
        try:
            self._rclone.patiently(lambda: self._fetch(folder, listing, since))
        except Unavailable:
            if listing.heard == -math.inf:
                raise
        return listing

    def _fetch(self, folder: str, listing: Listing, since: float) -> None:
        with listing.fetching:
            if listing.is_fresh() and listing.asked >= since:
                return
            asked, changes = time.monotonic(), self._watch(listing)
            try:
                entries = self._rclone.entries(folder)
                with self._lock:
                    listing.entries, listing.asked, listing.heard = entries, asked, time.monotonic()
                    for name, now in changes.items():
                        listing.note(name, now)
            finally:
                self._unwatch(listing, changes)

    def _watch(self, listing: Listing) -> dict[str, Object | bool]:
        with self._lock:
            listing.changes.append(changes := dict[str, Object | bool]())
            return changes

    def _unwatch(self, listing: Listing, changes: dict[str, Object | bool]) -> None:
        with self._lock:
            listing.changes = [each for each in listing.changes if each is not changes]

    def about(self, key: str) -> Listing:
        """A listing that is right about this key. Opening a file does not list a large folder."""
        listing = self._of(folder := posixpath.dirname(key))
        is_cheap = listing.is_fresh() or (listing.heard > -math.inf and len(listing.entries) <= _ONE_REQUEST)
        return listing if not is_cheap and self.probe(key) else self.fresh(folder)

    def probe(self, key: str, *, folder_too: bool = False) -> bool:
        """Whether the bucket has it, which is then noted. A failure counts as no."""
        folder, name = posixpath.split(key)
        changes = self._watch(listing := self._of(folder))
        try:
            found = self._rclone.stat(key) or (folder_too and bool(self._rclone.entries(key)))
            with self._lock:
                if not found or changes.keys() & {name, f"{name}/"}:
                    return False
                listing.note(f"{name}/" if found is True else name, found)
                return True
        except (Unavailable, PermissionError):
            return False
        finally:
            self._unwatch(listing, changes)

    def made(self, folder: str) -> None:
        """It has just been found not to exist."""
        listing = self._of(folder)
        listing.entries, listing.heard = {}, time.monotonic()

    def learn(self, key: str, now: Object | bool) -> None:
        """That of a folder ends in a slash."""
        folder, name = posixpath.split(key.removesuffix("/"))
        name += "/" * key.endswith("/")
        listing = self._of(folder)
        listing.note(name, now)
        for changes in listing.changes:
            changes[name] = now
        if now is not False and folder:
            self.learn(f"{folder}/", True)

    def forget(self, key: str) -> None:
        """What was heard of it has turned out to be wrong."""
        listing = self._of(posixpath.dirname(key))
        listing.heard = min(listing.heard, time.monotonic() - FRESH_FOR)

    def trim(self) -> None:
        with self._lock:
            kept, now = 0, time.monotonic()
            for folder, listing in sorted(self._known.items(), key=lambda each: -each[1].used):
                kept += len(listing.entries) + 10
                if folder and not listing.changes and listing.used < now - (60 if kept > _MOST_KEPT else _KEPT_FOR):
                    del self._known[folder]
