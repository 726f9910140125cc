"""A cache of the bucket's folders: what the server last listed, with the changes that this node has made since."""

import logging
import math
import posixpath
import threading
import time

from tpi.node.storage.bucket_mount.rclone import Object, Rclone, Unavailable
from tpi.node.storage.bucket_uploads import SEEN_WITHIN

log = logging.getLogger(__name__)

FRESH_FOR = SEEN_WITHIN / 2  # The kernel believes an answer for as long again.
_ONE_REQUEST = 1000  # Entries.
_KEPT_FOR = 24 * 3600  # An old listing lets a job go on writing through a long outage.
_MOST_KEPT = 1_000_000  # Entries.

State = Object | bool  # What a name stands for: an object, True for a folder, or False for nothing.


class Listing:
    """The entries of one folder. Its times are monotonic."""

    def __init__(self) -> None:
        self.entries: dict[str, Object | None] = {}  # As Rclone.entries gives them.
        self.requested = self.received = -math.inf  # When the last whole listing was asked for, and arrived.
        self.used = time.monotonic()
        self.fetching = threading.Lock()
        self.changes: list[dict[str, State]] = []  # For each request under way, this node's changes since it began.

    def is_fresh(self) -> bool:
        return time.monotonic() < self.received + FRESH_FOR

    def has(self, name: str) -> bool:
        return name in self.entries or f"{name}/" in self.entries

    def set(self, name: str, state: State) -> None:
        if state is False:
            self.entries.pop(name, None)
        else:
            self.entries[name] = state if isinstance(state, Object) else None


class Listings:
    """The listings of all folders that have been looked at.

    `fresh`, `covering` and `probe` may ask the server. Hold `lock` for all else, and to read a listing's entries.
    """

    def __init__(self, rclone: Rclone, lock: threading.Condition) -> None:
        self._rclone, self._lock = rclone, lock
        self._known: dict[str, Listing] = {}

    def _listing(self, folder: str) -> Listing:
        with self._lock:
            listing = self._known.get(folder) or self._known.setdefault(folder, Listing())
            listing.used = time.monotonic()
            return listing

    def fresh(self, folder: str, *, anew: bool = False) -> Listing:
        """A folder's current listing, or its last if the server has been away for too long. `anew` asks in any case."""
        listing, since = self._listing(folder), time.monotonic() if anew else -math.inf
        try:
            self._rclone.patiently(lambda: self._fetch(folder, listing, since))
        except Unavailable as error:
            if listing.received == -math.inf:
                raise
            log.warning("An old listing is used: %s", error)
        return listing

    def _fetch(self, folder: str, listing: Listing, since: float) -> None:
        with listing.fetching:
            if listing.is_fresh() and listing.requested >= since:
                return
            requested, changes = time.monotonic(), self._watch(listing)
            try:
                entries = self._rclone.entries(folder)
                with self._lock:
                    listing.entries, listing.requested, listing.received = entries, requested, time.monotonic()
                    for name, state in changes.items():
                        listing.set(name, state)
            finally:
                self._unwatch(listing, changes)

    def _watch(self, listing: Listing) -> dict[str, State]:
        """Begin to collect this node's changes, which the answer to a request may be too old to show."""
        changes: dict[str, State] = {}
        with self._lock:
            listing.changes.append(changes)
        return changes

    def _unwatch(self, listing: Listing, changes: dict[str, State]) -> None:
        with self._lock:
            listing.changes = [each for each in listing.changes if each is not changes]

    def covering(self, key: str) -> Listing:
        """A listing that is right about this key. Opening a file does not list a large folder."""
        listing = self._listing(folder := posixpath.dirname(key))
        is_cheap = listing.is_fresh() or (listing.received > -math.inf and len(listing.entries) <= _ONE_REQUEST)
        if not is_cheap and self.probe(key):
            return listing
        return self.fresh(folder)

    def probe(self, key: str, *, folder_too: bool = False) -> bool:
        """Ask whether the bucket has this one key, and if so add it to its listing. A failure counts as no."""
        folder, name = posixpath.split(key)
        listing = self._listing(folder)
        changes = self._watch(listing)
        try:
            found = self._rclone.stat(key) or (folder_too and bool(self._rclone.entries(key)))
            with self._lock:
                if not found or changes.keys() & {name, f"{name}/"}:
                    return False
                listing.set(f"{name}/" if found is True else name, found)
                return True
        except (Unavailable, PermissionError) as error:  # Listing the folder waits for the server, or reports this.
            log.debug("A probe failed: %s", error)
            return False
        finally:
            self._unwatch(listing, changes)

    def set_empty(self, folder: str) -> None:
        """Record a folder that has just been made, and so has nothing in the bucket."""
        listing = self._listing(folder)
        listing.entries, listing.received = {}, time.monotonic()

    def learn(self, key: str, state: State) -> None:
        """Record what this node has made of a key in the bucket. That of a folder ends in a slash."""
        folder, name = posixpath.split(key.removesuffix("/"))
        if key.endswith("/"):
            name += "/"
        listing = self._listing(folder)
        listing.set(name, state)
        for changes in listing.changes:
            changes[name] = state
        if state is not False and folder:
            self.learn(f"{folder}/", True)

    def expire(self, key: str) -> None:
        """Have this key's folder listed again, since its entry has turned out to be wrong."""
        listing = self._listing(posixpath.dirname(key))
        listing.received = min(listing.received, time.monotonic() - FRESH_FOR)

    def trim(self) -> None:
        """Drop the listings that have not been used for long, and sooner if there are many."""
        with self._lock:
            kept, now = 0, time.monotonic()
            for folder, listing in sorted(self._known.items(), key=lambda each: -each[1].used):
                kept += len(listing.entries) + 10
                kept_for = 60 if kept > _MOST_KEPT else _KEPT_FOR
                if folder and not listing.changes and listing.used < now - kept_for:
                    del self._known[folder]
