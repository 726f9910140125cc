"""What `tpi storage cp` and `ls` need of a volume or a bucket. An entry's path is from the storage's root."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from tpi.formats.volume_verbs import StorageEntry

Advance = Callable[[int], None]  # Is told how many more bytes have been sent.


class Store(Protocol):
    keeps_links: bool  # Whether it can hold a symlink.

    def entries(self, path: str, recursive: bool) -> list[StorageEntry]:
        """What `path` is, and then what is in it. Empty if there is no such thing."""

    def same(self, pairs: list[tuple[Path, StorageEntry]]) -> list[bool]:
        """For each local file and stored file of one size, whether their contents are equal."""

    def put(self, pairs: list[tuple[Path, StorageEntry]], force: bool, advance: Advance) -> None:
        """Store each local thing as its entry says, going on from where an earlier try stopped."""

    def get(self, ranges: list[tuple[StorageEntry, int]]) -> Iterator[bytes]:
        """Each file from its offset, and then b"". Raises Changed if one is no longer the entry's version."""


class Changed(Exception):
    """A stored file changed while it was being fetched."""
