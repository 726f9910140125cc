"""A job's outputs or source as streams of bytes, for a reader that has no folder to pull them into."""

import hashlib
import tarfile
import time
from collections.abc import Iterator

from tpi.errors import NotFound, TpiError
from tpi.files import is_inside
from tpi.formats.job_files import Entry, FileEntry
from tpi.formats.job_verbs import ListingReply
from tpi.jobs import credential_files, fetch
from tpi.jobs.client import on_cluster_of
from tpi.jobs.pull import Part, listing_of
from tpi.jobs.pull_folder import Target
from tpi.node.jobs.records import check_job_id
from tpi.remote import session, ssh


class Files:
    """One part of a job's files, or with `path` one file, listed as this is made. Credential files are only named."""

    def __init__(self, job: str, part: Part, path: str | None = None) -> None:
        def ask(route: ssh.Route) -> tuple[ssh.Route, ListingReply, set[str]]:
            listing = session.retrying(lambda: listing_of(route, job, part, [path] if path else []), 2)
            return route, listing, session.retrying(lambda: credential_files.in_listing(route, job, listing), 2)

        self._route, listing, self.credential_files = on_cluster_of(check_job_id(job), ask)
        self._job, self._area = job, listing["area"]
        self.are_saved = listing["saved"]  # Or else they are as the job has them now.
        unmatched = listing["unmatched"] if self.are_saved else ()
        self.warnings = listing["warnings"] + [f"Output pattern '{each}' matched nothing." for each in unmatched]
        self.written = listing["written"] or listing["job"].get("written")  # Beside its outputs.
        self._folders = listing["folders"]
        asked_for = [entry for entry in listing["entries"] if path in (None, entry["path"])]
        self.entries: list[Entry] = [entry for entry in asked_for if entry["path"] not in self.credential_files]
        if hidden := self.credential_files.intersection(entry["path"] for entry in asked_for):
            names = credential_files.named(hidden)
            self.warnings.append(f"Not shown, for holding credentials: {names}. Use `tpi job pull`.")
            if path:
                raise NotFound(self.warnings[-1])
        if path and not any("link" not in entry for entry in self.entries):
            raise NotFound(f"Job {job} has no file {path}.")

    def _contents(self) -> Iterator[tuple[FileEntry, Iterator[bytes]]]:
        files = [entry for entry in self.entries if "link" not in entry]
        with fetch.begin(self._route, self._job, self._area, files) as stream:
            for entry in files:
                yield entry, _checked(stream, entry)

    def chunks(self) -> Iterator[bytes]:
        """The contents of the files, one after another."""
        for _, chunks in self._contents():
            yield from chunks

    def tar(self, folder: str) -> Iterator[bytes]:
        """The files as a tar file, with everything in `folder`, and nothing that would lead out of it."""

        def header(
            path: str, kind: bytes, mode: int, size: int = 0, mtime_ns: int | None = None, link: str = ""
        ) -> bytes:
            if not is_inside(path):
                raise TpiError(f"{path!r} would lead out of its folder.")
            member = tarfile.TarInfo(f"{folder}/{path}")
            member.type, member.mode, member.size, member.linkname = kind, mode, size, link
            member.mtime = (mtime_ns or time.time_ns()) / 1e9
            return member.tobuf(errors="surrogateescape")

        for path in self._folders:
            yield header(path, tarfile.DIRTYPE, 0o755)
        for entry, chunks in self._contents():
            mode = 0o755 if entry["executable"] else 0o644
            yield header(entry["path"], tarfile.REGTYPE, mode, entry["size"], entry.get("mtime_ns"))
            yield from chunks
            yield bytes(-entry["size"] % tarfile.BLOCKSIZE)
        for each in self.entries:
            if "link" in each and Target.keeps(each["path"], each["link"]):
                yield header(each["path"], tarfile.SYMTYPE, 0o644, link=each["link"])
        yield bytes(2 * tarfile.BLOCKSIZE)


def _checked(stream: session.Conversation, entry: FileEntry) -> Iterator[bytes]:
    """The next file. Its end is held back until all has been checked, so that a wrong file never looks complete."""
    digest, held = hashlib.sha256(), b""
    while data := stream.read_data():
        yield held
        digest.update(data)
        held = data
    if digest.hexdigest() != entry["sha256"]:
        raise TpiError(f"{entry['path']} changed while it was being read, or does not match its checksum.")
    yield held
