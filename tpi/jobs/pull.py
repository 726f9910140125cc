"""Fetching a job's outputs, or whatever else it wrote."""

import functools
import hashlib
import os
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from tpi import text
from tpi.errors import BadInput, NotFound, TpiError
from tpi.files import CHUNK, clamp_mtimes
from tpi.formats import job_verbs
from tpi.formats.job_files import Area, Entry, FileEntry
from tpi.formats.job_status import jobs_in
from tpi.formats.job_verbs import ListingReply, ListingRequest
from tpi.jobs import credential_files, descriptions, fetch, index, sweep_index
from tpi.jobs.client import info, on_cluster_of
from tpi.jobs.progress import Reporter
from tpi.jobs.pull_batch import SMALL, Batch, offset_of
from tpi.jobs.pull_folder import Target, noting_a_bad_name
from tpi.node.jobs.records import FINAL, is_sweep
from tpi.remote import session, ssh

LISTINGS = 3  # How often to ask again for files that a running job rewrote under the pull.
_MOST_NAMED = 10

Part = Literal["outputs", "all", "source"]  # `all` is all that the job wrote, and `source` is what was pushed.


class Pulled(TypedDict):
    """What `tpi job pull --json` shows."""

    id: str
    status: str
    cluster: str | None
    exit_code: int | None
    to: str
    files: list[str]
    size: int
    unchanged: int
    # Of a job:
    unmatched: NotRequired[list[str]]
    warnings: NotRequired[list[str]]
    values: NotRequired[dict[str, str]]  # If it was pulled with its sweep.
    # Of a sweep:
    jobs: NotRequired[list["Pulled"]]
    index: NotRequired[str | None]  # The file that lists each folder's values. None if it was not written.


class _Incomplete(TpiError):
    """All was pulled that could be."""


def listing_of(route: ssh.Route, job: str, part: Part, paths: list[str]) -> ListingReply:
    """List a job's files, with the keys filled in that an earlier release leaves out."""
    verb = job_verbs.SOURCE if part == "source" else job_verbs.OUTPUTS
    listing = session.ask(route, verb, ListingRequest(id=job, paths=paths, all=part == "all"))
    if part == "all" and not listing.get("all"):
        raise TpiError(
            f"'{route.cluster.id}' was set up by an earlier tpi, which serves only outputs. "
            "An operator updates it with `pulumi up`."
        )
    listing.setdefault("saved", listing["area"] != "record")
    listing.setdefault("warnings", [])
    listing.setdefault("folders", [])
    listing.setdefault("written", None)
    return listing


def pull(
    job: str,
    paths: Sequence[str] = (),
    *,
    to: Path | None = None,
    force: bool = False,
    source: bool = False,
    everything: bool = False,
    without: Collection[str] = (),
    reporter: Reporter | None = None,
) -> Pulled:
    """Bring the outputs, or those that `paths` name, to `to`: by default, the folder that was pushed.

    Each job of a sweep gets a folder in there. With `source`, bring the snapshot, by default to a new folder.
    With `everything`, bring all that the job wrote, output or not. The files that `without` names are passed over.
    """
    if source and everything:
        raise BadInput("--source is for what was pushed, and --all for what the job wrote. Pull them one at a time.")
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

    asked = list(map(os.path.normpath, paths))
    part: Part = "all" if everything else "outputs"
    if source:
        part = "source"

    def pull_one(name: str, folder: Path) -> Pulled:
        return on_cluster_of(name, _Pull(name, part, asked, folder, force, reporter, without).run)

    try:
        return _pull_sweep(job, to, pull_one, reporter) if is_sweep(job) and not source else pull_one(job, to)
    except OSError as error:
        place = text.path(str(error.filename2 or error.filename or to), 200)
        raise TpiError(f"Cannot write {place}: {error.strerror}. Fix that, and pull again.") from None
    finally:
        reporter.end()


def _pull_sweep(sweep: str, to: Path, pull_one: Callable[[str, Path], Pulled], reporter: Reporter) -> Pulled:
    found, pulled, lacking, failures = info(sweep), [], [], []
    for job in (job for job in jobs_in(found) if job["started"]):
        try:
            result = pull_one(job["id"], to / job["id"])
            result["values"] = job["sweep"]["values"] if job["sweep"] else {}
            pulled.append(result)
        except NotFound as error:
            lacking.append(error)
        except _Incomplete as error:
            failures.append(f"Job {job['id']}: {error}")
    listed = sweep_index.write(to, sweep, jobs_in(found), reporter) if pulled or failures else None
    if failures:
        raise TpiError("\n".join(failures))
    if lacking and not pulled:
        raise lacking[0]
    for missing in lacking:
        reporter.warn(str(missing))
    return {
        "id": found["id"],
        "status": found["status"],
        "cluster": found["cluster"],
        "exit_code": found["exit_code"],
        "to": str(to.resolve()),
        "files": [f"{job['id']}/{path}" for job in pulled for path in job["files"]],
        "size": sum(job["size"] for job in pulled),
        "unchanged": sum(job["unchanged"] for job in pulled),
        "jobs": pulled,
        "index": listed,
    }


class _Pull:
    """The pull of one job into one folder. After a dropped connection, `run` goes on where it stopped."""

    def __init__(
        self,
        job: str,
        part: Part,
        paths: list[str],
        to: Path,
        force: bool,
        reporter: Reporter,
        without: Collection[str],
    ) -> None:
        self.job, self.part, self.target, self.force, self.reporter = job, part, Target(to), force, reporter
        self.paths, self.without = [] if "." in paths else paths, without
        self.landed: list[Entry] = []
        self.misfits: dict[str, str] = {}  # The names that the target cannot hold, each with the reason.

    def _list(self, route: ssh.Route, paths: list[str]) -> ListingReply:
        listing = session.retrying(lambda: listing_of(route, self.job, self.part, paths))
        for warning in listing["warnings"]:
            self.reporter.warn(warning)
        return listing

    def run(self, route: ssh.Route) -> Pulled:
        with session.prepared(route, job_verbs.FETCH) as self._begin_fetch:
            return self._run(route)

    def _run(self, route: ssh.Route) -> Pulled:
        listing = self._list(route, self.paths)
        if missing := text.some(listing["missing"]):
            lacks = f"file {missing}" if self.part == "source" else f"output {missing}, and wrote no such file"
            raise NotFound(f"Job {self.job} has no {lacks}. Nothing was pulled.")
        self._comment_on(listing)
        entries = self._without_links_out([entry for entry in listing["entries"] if entry["path"] not in self.without])

        with self.target.opened():
            self.misfits = self.target.misfits(entries)
            entries = [entry for entry in entries if entry["path"] not in self.misfits]
            wanted = self.target.to_fetch(entries, self.force)
            errors = self._fetch_files(route, [entry for entry in wanted if "link" not in entry], listing)
            for folder in listing["folders"]:
                with noting_a_bad_name(folder, self.misfits):
                    self.target.make_folder(folder)
            for link in (entry for entry in wanted if "link" in entry):
                self._land(link)
        order = {entry["path"]: number for number, entry in enumerate(listing["entries"])}
        self.landed.sort(key=lambda entry: ("link" in entry, order.get(entry["path"], 0)))
        if self.misfits:
            named = text.some(f"{text.path(path)} ({why})" for path, why in self.misfits.items())
            errors.append(f"Pulled all but these, which {self.target.root} cannot hold: {named}. Pull them elsewhere.")
        if errors:
            raise _Incomplete("\n".join(errors))
        return {
            "id": listing["job"]["id"],
            "status": listing["job"]["status"],
            "cluster": listing["job"]["cluster"],
            "exit_code": listing["job"]["exit_code"],
            "to": str(self.target.root),
            "files": [entry["path"] for entry in self.landed],
            "size": sum(entry["size"] for entry in self.landed if "link" not in entry),
            "unchanged": len(entries) - len(wanted),
            "unmatched": listing["unmatched"],
            "warnings": listing["warnings"],
        }

    def _comment_on(self, listing: ListingReply) -> None:
        status, is_plain = listing["job"]["status"], not self.paths and self.part == "outputs"
        if is_plain:
            so_far = "" if status in FINAL else " so far"
            for pattern in listing["unmatched"]:
                self.reporter.warn(f"Output pattern '{pattern}' matched nothing{so_far}.")
        if self.part == "source" and (withheld := listing.get("credential_files")):
            self.reporter.note(f"Not kept, for holding credentials: {credential_files.named(withheld)}.")
        if listing["entries"] and not listing["saved"]:
            state = "left them" if status in FINAL else "has written them so far"
            self.reporter.note(f"The job is {status}: these files are as it {state}.")
        if is_plain and (written := listing["written"] or listing["job"].get("written")):
            self.reporter.note(
                f"Beside its outputs, the job wrote {descriptions.written(written)}. --all fetches that too."
            )

    def _without_links_out(self, entries: list[Entry]) -> list[Entry]:
        kept, leading_out = [], []
        for entry in entries:
            if "link" in entry:
                entry["link"] = os.path.normpath(entry["link"])
            if "link" not in entry or Target.keeps(entry["path"], entry["link"]):
                kept.append(entry)
            else:
                leading_out.append(f"{text.path(entry['path'])}, a symlink to {text.path(entry['link'])}")
        for link in leading_out[:_MOST_NAMED]:
            self.reporter.warn(f"Left out {link}.")
        if (more := len(leading_out) - _MOST_NAMED) > 0:
            self.reporter.warn(f"Left out {text.count(more, 'more symlink')} that would lead out of the folder.")
        return kept

    def _fetch_files(self, route: ssh.Route, files: list[FileEntry], listing: ListingReply) -> list[str]:
        """Fetch files, listing anew those that changed meanwhile. Gives the errors for those that did not arrive."""
        for listings_left in reversed(range(LISTINGS)):
            self._set_times(files)
            session.retrying(functools.partial(self._fetch, files, listing["area"]))
            if not (failed := [entry["path"] for entry in self._not_landed(files)]):
                return []
            if listings_left:
                listing, names = self._list(route, failed), set(failed)
                files = [entry for entry in listing["entries"] if entry["path"] in names and "link" not in entry]
        is_running = listing["job"]["status"] not in FINAL
        cause = "keep changing while the job runs" if is_running else "do not match their checksums"
        return [f"Pulled all but these files, which {cause}: {text.some(map(text.path, failed))}."]

    def _set_times(self, files: list[FileEntry]) -> None:
        """Adjust the files' times: what was made here from one that is overwritten must look older than the new."""
        dated = [entry for entry in files if entry.get("mtime_ns") is not None]
        mtimes = clamp_mtimes([entry["mtime_ns"] or 0 for entry in dated], renew=self.target.overwrites)
        for entry, mtime in zip(dated, mtimes, strict=True):
            entry["mtime_ns"] = mtime

    def _not_landed(self, files: list[FileEntry]) -> list[FileEntry]:
        done = {entry["path"] for entry in self.landed} | self.misfits.keys()
        return [entry for entry in files if entry["path"] not in done]

    def _land(self, entry: Entry) -> None:
        with noting_a_bad_name(entry["path"], self.misfits):
            self.target.land(entry, self.force)
            self.landed.append(entry)
        if entry["path"] in self.misfits:
            self.target.discard(entry)

    def _fetch(self, files: list[FileEntry], area: Area) -> None:
        if not (files := self._not_landed(files)):
            return
        offsets = [offset_of(entry, self.target) for entry in files]
        remaining = sum(entry["size"] for entry in files) - sum(offsets)
        self.reporter.begin(f"Pulling {text.count(len(files), 'file')}", remaining)
        batch = Batch(self.target, self.force, self.landed.append, self.misfits)
        with self._begin_fetch(fetch.request(self.job, area, files, offsets)) as stream:
            try:
                for entry in files:
                    self._take(stream, entry, batch)
            finally:
                batch.land()

    def _take(self, stream: session.Conversation, entry: FileEntry, batch: Batch) -> None:
        """Receive the next file, and keep it if it matches its checksum."""
        if entry["size"] <= SMALL:
            self.reporter.advance(len(data := fetch.whole_file(stream)))
            if hashlib.sha256(data).hexdigest() == entry["sha256"]:
                batch.add(entry, data)
            return
        batch.land_before(entry)
        if self._receive(stream, self.target.partial(entry)) == entry["sha256"]:
            self._land(entry)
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
            while data := stream.read_data():
                file.write(data)
                digest.update(data)
                self.reporter.advance(len(data))
        return digest.hexdigest()
