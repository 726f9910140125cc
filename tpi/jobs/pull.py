"""Fetching a job's outputs."""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tpi import text
from tpi.errors import BadInput, NotFound, TpiError
from tpi.files import CHUNK
from tpi.jobs import index
from tpi.jobs.client import about, info
from tpi.jobs.report import Reporter
from tpi.jobs.target import Entry, Target
from tpi.node.records import FINAL, is_sweep
from tpi.remote import session, ssh

LISTINGS = 3  # How often to ask again for files that a running job rewrote under the pull.
_OF_THE_JOB = ("id", "status", "cluster", "exit_code")


def pull(
    job: str,
    paths: Sequence[str] = (),
    *,
    to: Path | None = None,
    force: bool = False,
    source: bool = False,
    reporter: Reporter | None = None,
) -> dict[str, Any]:
    """Bring the outputs, or those that `paths` name, to `to`: by default, the folder that was pushed.

    Each job of a sweep gets a folder in there. With `source`, bring the snapshot, by default to a new folder.
    """
    reporter = reporter or Reporter()
    if to is None and source:
        to = Path(job)
    elif to is None:
        pushed = index.find(job)
        to = (pushed and pushed.folder) or Path.cwd()
        if not to.is_dir():
            raise TpiError(f"Job {job} was pushed from {to}, which is gone. Pull with --to DIR.")
    if to.exists() and not to.is_dir():
        raise BadInput(f"--to {to}: not a folder.")

    def pull_one(name: str, folder: Path) -> dict[str, Any]:
        asked = [os.path.normpath(path) for path in paths]
        return about(name, _Pull(name, "source" if source else "outputs", asked, folder, force, reporter).run)

    try:
        return _pull_sweep(job, to, pull_one, reporter) if is_sweep(job) and not source else pull_one(job, to)
    except OSError as error:
        raise TpiError(f"Cannot write {error.filename or to}: {error.strerror}. Fix that, and pull again.") from None
    finally:
        reporter.end()


def _pull_sweep(
    sweep: str, to: Path, pull_one: Callable[[str, Path], dict[str, Any]], reporter: Reporter
) -> dict[str, Any]:
    found, pulled, lacking = info(sweep), [], []
    for job in (job for job in found["jobs"] if job["started"]):
        try:
            pulled.append(pull_one(job["id"], to / job["id"]) | {"values": job["sweep"]["values"]})
        except NotFound as error:
            lacking.append(error)
    if lacking and not pulled:
        raise lacking[0]
    for missing in lacking:
        reporter.warn(str(missing))
    return {
        **{key: found[key] for key in _OF_THE_JOB},
        "to": str(to.resolve()),
        "files": [f"{job['id']}/{path}" for job in pulled for path in job["files"]],
        **{key: sum(job[key] for job in pulled) for key in ("size", "unchanged")},
        "jobs": pulled,
    }


class _Pull:
    def __init__(self, job: str, verb: str, paths: list[str], to: Path, force: bool, reporter: Reporter) -> None:
        self.job, self.verb, self.target, self.force, self.reporter = job, verb, Target(to), force, reporter
        self.paths = [] if "." in paths else paths
        self.landed: list[Entry] = []

    def _list(self, route: ssh.Route, paths: list[str]) -> dict[str, Any]:
        return session.retrying(lambda: session.call(route, self.verb, id=self.job, paths=paths))

    def run(self, route: ssh.Route) -> dict[str, Any]:
        listing = self._list(route, self.paths)
        job, entries, unsaved = listing["job"], listing["entries"], listing["area"] == "record"
        if listing["missing"]:
            noun = "output" if self.verb == "outputs" else "file"
            raise NotFound(f"Job {self.job} has no {noun} {text.some(listing['missing'])}. Nothing was pulled.")
        for pattern in [] if self.paths else listing["unmatched"]:
            self.reporter.warn(f"Output pattern '{pattern}' matched nothing{' so far' * unsaved}.")
        if entries and unsaved:
            state = "left them" if job["status"] in FINAL else "has written them so far"
            self.reporter.note(f"The job is {job['status']}: these files are as it {state}.")
        if self.verb == "source":
            entries = list(filter(self._stays_inside, entries))

        with self.target.opened():
            wanted = self.target.to_fetch(entries, self.force)
            links = [entry for entry in wanted if "link" in entry]
            self._fetch_files(route, [entry for entry in wanted if "link" not in entry], listing["area"])
            for folder in listing.get("folders", ()):
                self.target.make_folder(folder)
            for link in links:
                self.target.land(link, self.force)
        return {
            **{key: job[key] for key in _OF_THE_JOB},
            "to": str(self.target.root),
            "files": [entry["path"] for entry in self.landed + links],
            "size": sum(entry["size"] for entry in self.landed),
            "unchanged": len(entries) - len(wanted),
            "unmatched": listing["unmatched"],
        }

    def _stays_inside(self, entry: Entry) -> bool:
        if "link" in entry:
            entry["link"] = os.path.normpath(entry["link"])
            if not Target.keeps(entry["path"], entry["link"]):
                self.reporter.warn(f"Left out {entry['path']}, a symlink to {entry['link']}.")
                return False
        return True

    def _fetch_files(self, route: ssh.Route, files: list[Entry], area: str) -> None:
        for listings_left in reversed(range(LISTINGS)):
            session.retrying(lambda files=files, area=area: self._fetch(route, files, area))  # type: ignore[misc]
            if not (failed := [entry["path"] for entry in self._not_landed(files)]):
                return
            if listings_left:
                listing = self._list(route, failed)
                names, area = set(failed), listing["area"]
                files = [entry for entry in listing["entries"] if entry["path"] in names and "link" not in entry]
        cause = "keep changing while the job runs" if area == "record" else "do not match their checksums"
        raise TpiError(f"Pulled all but these files, which {cause}: {text.some(failed)}.")

    def _not_landed(self, files: list[Entry]) -> list[Entry]:
        done = {entry["path"] for entry in self.landed}
        return [entry for entry in files if entry["path"] not in done]

    def _fetch(self, route: ssh.Route, files: list[Entry], area: str) -> None:
        if not (files := self._not_landed(files)):
            return
        ranges: list[list[Any]] = []
        for entry in files:
            partial = self.target.partial(entry)
            have = partial.stat().st_size if partial.exists() else 0
            ranges.append([entry.get("from") or entry["path"], have, entry["size"]])
        self.reporter.begin(f"Pulling {text.count(len(files), 'file')}", sum(end - start for _, start, end in ranges))
        with session.start(route, "fetch", {"id": self.job, "area": area, "files": ranges}) as stream:
            for entry in files:
                if self._receive(stream, self.target.partial(entry)) == entry["sha256"]:
                    self.target.land(entry, self.force)
                    self.landed.append(entry)
                else:
                    self.target.discard(entry)

    def _receive(self, stream: session.Conversation, partial: Path) -> str:
        """Add the next file's bytes to what an earlier pull got, and give the hash of the whole."""
        digest = hashlib.sha256()
        partial.parent.mkdir(exist_ok=True)
        with partial.open("a+b") as file:
            file.seek(0)
            while data := file.read(CHUNK):
                digest.update(data)
            while data := stream.receive()[1]:
                file.write(data)
                digest.update(data)
                self.reporter.advance(len(data))
        return digest.hexdigest()
