"""The requests of `tpi storage cp` and `ls` on a mounted volume. Paths are below the request's `root`.

This module is also sent to machines that have no tpi, and may have only Python 3.10, which lacks NotRequired.
"""

from typing import Literal, TypedDict

from tpi.formats.wire import Verb


class _Details(TypedDict, total=False):
    modified: float | None
    version: str  # Of a file. It changes whenever that does.
    executable: bool  # Of a file.
    link: str  # Of a link.


class StorageEntry(_Details):
    path: str
    kind: Literal["file", "folder", "link", "other"]
    size: int


class FilePart(TypedDict, total=False):
    """Comes with a piece of a file. The last has no bytes, and the version that the file has by then."""

    version: str


class ListRequest(TypedDict):
    root: str
    path: str
    recursive: bool


class ListReply(TypedDict):
    entries: list[StorageEntry]


LIST = Verb("volume-list", ListRequest, ListReply)


class DigestsRequest(TypedDict):
    root: str
    paths: list[str]


class DigestsReply(TypedDict):
    digests: list[str]


DIGESTS = Verb("volume-digests", DigestsRequest, DigestsReply)


class GetRequest(TypedDict):
    root: str
    files: list[tuple[str, int]]  # Each with the offset to begin at.


GET = Verb("volume-get", GetRequest, FilePart)


class PutRequest(TypedDict):
    root: str
    entries: list[StorageEntry]
    force: bool


class PutOffsets(TypedDict):
    offsets: list[int]  # How much of each entry an earlier try left.


# After the reply the client sends the remainder of each file as FileParts, and gets an empty message at the end.
PUT = Verb("volume-put", PutRequest, PutOffsets)
