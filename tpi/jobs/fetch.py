"""Asking a cluster or an archive for the contents of the files in a listing."""

from collections.abc import Sequence

from tpi.formats import job_verbs
from tpi.formats.job_files import Area, FileEntry
from tpi.formats.job_verbs import FetchRequest
from tpi.remote import session, ssh


def request(job: str, area: Area, files: Sequence[FileEntry], offsets: Sequence[int] | None = None) -> FetchRequest:
    """For these files, each from its offset. They come in turn, and a message with no bytes ends each."""
    ranges = [
        (entry.get("from") or entry["path"], offset, entry["size"])
        for entry, offset in zip(files, offsets or [0] * len(files), strict=True)
    ]
    return FetchRequest(id=job, area=area, files=ranges)


def begin(route: ssh.Route, job: str, area: Area, files: Sequence[FileEntry]) -> session.Conversation:
    return session.begin(route, job_verbs.FETCH, request(job, area, files))


def whole_file(stream: session.Conversation) -> bytes:
    """The next file, which must be small."""
    return b"".join(iter(stream.read_data, b""))
