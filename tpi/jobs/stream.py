"""A job's outputs or source as streams of bytes, for a reader that has no folder to pull them into."""

import hashlib
import tarfile
import time
from collections.abc import Iterator
from typing import Any, Literal

from tpi.errors import NotFound, TpiError
from tpi.files import is_inside
from tpi.jobs import credential_files
from tpi.jobs.client import about
from tpi.jobs.pull import listing_of
from tpi.jobs.pull_folder import Entry, Target
from tpi.node.jobs.records import check_job_id
from tpi.remote import session, ssh

Part = Literal["outputs", "all", "source"]


class Files:
    """Listed as this is made. With `path`, only that file. Files that hold credentials are only named."""

    def __init__(self, job: str, part: Part, path: str | None = None) -> None:
        def ask(route: ssh.Route) -> tuple[ssh.Route, dict[str, Any], set[str]]:
            listing = session.retrying(lambda: listing_of(route, job, part, [path] if path else []), 2)
            return route, listing, session.retrying(lambda: credential_files.in_listing(route, job, listing), 2)

        self._route, listing, self.credential_files = about(check_job_id(job), ask)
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

    def _contents(self) -> Iterator[tuple[Entry, Iterator[bytes]]]:
        files = [entry for entry in self.entries if "link" not in entry]
        ranges = [[entry.get("from") or entry["path"], 0, entry["size"]] for entry in files]
        with session.start(self._route, "fetch", {"id": self._job, "area": self._area, "files": ranges}) as stream:
            for entry in files:
                yield entry, _checked(stream, entry)

    def chunks(self) -> Iterator[bytes]:
        for _, chunks in self._contents():
            yield from chunks

    def tar(self, folder: str) -> Iterator[bytes]:
        """With everything in `folder`, and nothing that would lead out of it."""

        def header(entry: Entry, kind: bytes = tarfile.REGTYPE) -> bytes:
            if not is_inside(entry["path"]):
                raise TpiError(f"{entry['path']!r} would lead out of its folder.")
            member = tarfile.TarInfo(f"{folder}/{entry['path']}")
            member.type, member.size = kind, entry.get("size", 0)
            member.mtime = (entry.get("mtime_ns") or time.time_ns()) / 1e9
            member.mode = 0o755 if entry.get("executable") else 0o644
            if "link" in entry:
                member.type, member.linkname = tarfile.SYMTYPE, entry["link"]
            return member.tobuf(errors="surrogateescape")

        for path in self._folders:
            yield header({"path": path, "executable": True}, tarfile.DIRTYPE)
        for entry, chunks in self._contents():
            yield header(entry)
            yield from chunks
            yield bytes(-entry["size"] % tarfile.BLOCKSIZE)
        yield from (
            header(each) for each in self.entries if "link" in each and Target.keeps(each["path"], each["link"])
        )
        yield bytes(2 * tarfile.BLOCKSIZE)


def _checked(stream: session.Conversation, entry: Entry) -> Iterator[bytes]:
    """The end is held back until the whole has been checked, so that a wrong file never looks complete."""
    digest, held = hashlib.sha256(), b""
    while data := stream.receive()[1]:
        yield held
        digest.update(held := data)
    if digest.hexdigest() != entry["sha256"]:
        raise TpiError(f"{entry['path']} changed while it was being read, or does not match its checksum.")
    yield held
