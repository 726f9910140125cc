"""Saving, listing and sending a job's files: its outputs, whatever else it wrote, and its snapshot."""

import errno
import itertools
import logging
import os
import re
import stat
from collections.abc import Callable, Container, Iterator

from tpi import text
from tpi.errors import TpiError
from tpi.files import CHUNK, is_inside, lstat, parents, permit, readlink, short_path
from tpi.formats import manifest
from tpi.formats.job_files import Entry, FileEntry, LinkEntry, Listing, OutputsSummary, Written
from tpi.formats.job_record_parts import WithOutputs
from tpi.formats.job_status import Job
from tpi.formats.job_verbs import FetchRequest
from tpi.formats.wire import Wire
from tpi.node.jobs import (
    installed_files,
    job_secrets,
    output_matching,
    patterns,
    save_outputs,
    sweeps,
    upload_cache,
    workdirs,
)
from tpi.node.jobs.records import FINAL, Attempt, Record

log = logging.getLogger(__name__)

FORMAT = 1
_MOST_WARNINGS = 10
_MOST_NAMED = 5

LeftOut = dict[str, OSError | str]  # Why, by path.


def save(attempt: Attempt, wanted: list[str]) -> tuple[OutputsSummary, list[str]]:
    """Put the outputs on disk for good, with their checksums. Gives a summary and warnings."""
    with save_outputs.Staging(attempt) as staging:
        found, entries = output_matching.gather(attempt.record, wanted, unlock=True), []
        for why in found.left_out.values():
            if isinstance(why, OSError) and why.errno not in save_outputs.ENTRY_ERRORS:
                raise why
        for name, source in found.files.items():
            try:
                entries.append(staging.add(name, source))
            except OSError as error:
                if error.errno not in save_outputs.ENTRY_ERRORS:
                    raise
                found.left_out[name] = error
        warnings = _warnings(found.left_out, "Output {} was not saved: {}.")
        links = [LinkEntry(path=path, link=target) for path, target in found.links.items()]
        unwritten = _only_pushed(attempt.record, wanted, entries)
        warnings += [
            f"Output pattern '{each}' matched only pushed files, which the job never wrote." for each in unwritten
        ]
        warnings = job_secrets.masker_of(attempt.record).all_in(warnings)
        staging.publish(
            {
                "format": FORMAT,
                "entries": [*entries, *links],
                "folders": sorted(found.folders),
                "unmatched": found.unmatched,
                "warnings": warnings,
                "screened": True,
            }
        )
    summary = OutputsSummary(
        files=len(entries), size=sum(entry["size"] for entry in entries), unmatched=found.unmatched
    )
    if not entries or found.unmatched or unwritten:
        summary["written"] = summary_of_written(attempt.record, besides={entry["path"] for entry in entries})
    return summary, warnings + [f"Output pattern '{pattern}' matched nothing." for pattern in found.unmatched]


def _only_pushed(record: Record, wanted: list[str], entries: list[FileEntry]) -> list[str]:
    """The patterns whose files, which an earlier job's pull may have left in the project, would pass for results."""
    if not entries:
        return []
    pushed = workdirs.WorkingFolder(record, 0).pushed
    old, new = dict[str, bool](), dict[str, bool]()  # For each path, whether it is a folder.
    for entry in entries:
        before = pushed.get(entry["path"])
        is_as_pushed = before and (before.digest, before.mtime_ns) == (entry["sha256"], entry["mtime_ns"])
        paths = old if is_as_pushed else new
        paths[entry["path"]] = False
        for folder in parents(entry["path"]):
            if folder in paths:
                break
            paths[folder] = True

    def is_met(rule: patterns.Rule, paths: dict[str, bool]) -> bool:
        return any(rule.matches(os.fsencode(path), is_folder) for path, is_folder in paths.items())

    rules = (rule for rule in patterns.parse(wanted) if not rule.negated)
    return [rule.text for rule in rules if is_met(rule, old) and not is_met(rule, new)]


def _warnings(left_out: LeftOut, form: str) -> list[str]:
    warnings = [
        form.format(text.path(path), why if isinstance(why, str) else why.strerror)
        for path, why in itertools.islice(left_out.items(), _MOST_WARNINGS)
    ]
    if (more := len(left_out) - len(warnings)) > 0:
        warnings.append(f"So it is with {more:,} more.")
    return warnings


def _is_bytecode(path: str) -> bool:
    return "/__pycache__/" in f"/{path}"


def summary_of_written(record: Record, besides: Container[str] = (), has_ended: bool = True) -> Written | None:
    """How much a job wrote, and the largest files."""
    sizes = {}
    for name, place in installed_files.sift(record, workdirs.written(record, unlock=has_ended))[0].items():
        if name in besides or _is_bytecode(name):
            continue
        try:
            found = lstat(place)
        except OSError:  # The job has removed it, or closed its folder. This is only a hint.
            continue
        if stat.S_ISREG(found.st_mode):
            sizes[name] = found.st_size
    largest = [text.path(name) for name in sorted(sizes, key=lambda name: -sizes[name])[:_MOST_NAMED]]
    return {"files": len(sizes), "size": sum(sizes.values()), "largest": largest} if sizes else None


def with_written(job: Job) -> Job:
    """A job's status, with what it wrote if its node died and no runner was left to say that."""
    if job["status"] in FINAL and job["started"] and not job["outputs"]:
        try:
            return job | {"written": summary_of_written(Record.of(job["id"]))}
        except (TpiError, OSError) as error:
            log.warning("Cannot tell what job %s wrote: %s", job["id"], error)
    return job


def chooser(paths: list[str]) -> tuple[Callable[[str], bool], set[str]]:
    """A test of whether `paths` ask for a file, and those of them that no file has met so far.

    Each is a file, a folder or a wildcard, from the project's root.
    """
    rules = {path: patterns.parse(["/" + path.lstrip("/")]) for path in paths if re.search(r"^/|[*?[]", path)}
    wanted, missing = set(paths), set(paths)
    asked_folders = {"": False}

    def is_named(name: str) -> bool:
        matches = ({name} & wanted) | {asked for asked, rule in rules.items() if patterns.last_match(rule, name, True)}
        missing.difference_update(matches)
        return bool(matches)

    def asked_for(path: str) -> bool:
        for folder in reversed(list(itertools.takewhile(lambda name: name not in asked_folders, parents(path)))):
            asked_folders[folder] = is_named(folder) or asked_folders[folder.rpartition("/")[0]]
        return is_named(path) or asked_folders[path.rpartition("/")[0]]

    return asked_for if paths else lambda _: True, missing


def listing(record: Record, paths: list[str], *, everything: bool = False, has_ended: bool = True) -> Listing:
    """The saved outputs, or, while the job runs and after its node died, what the working folders have of them now.

    A path that is no output is looked for in all that the job wrote. `everything` adds all of that.
    """
    asked_for, missing = chooser(paths)
    reader = _Reader(record, has_ended)
    if saved := record.saved_outputs():
        names = [entry["path"] for entry in saved["entries"]]
        entries, unmatched = [entry for entry in saved["entries"] if asked_for(entry["path"])], saved["unmatched"]
        empty = list(filter(asked_for, saved.get("folders", ())))
    else:
        found = output_matching.gather(record, record.read(WithOutputs)["spec"]["outputs"], unlock=has_ended)
        names, unmatched = [*found.links, *found.files], found.unmatched
        empty = sorted(filter(asked_for, found.folders))
        entries = [LinkEntry(path=path, link=target) for path, target in found.links.items() if asked_for(path)]
        entries += reader.entries({path: place for path, place in found.files.items() if asked_for(path)})
        reader.left_out |= {path: why for path, why in found.left_out.items() if asked_for(path)}

    others: list[Entry] = []
    if everything or missing:
        also_asked_for, still_missing = chooser(paths if everything else sorted(missing))
        places = _besides(names, workdirs.written(record, reader.note_folder, unlock=has_ended))
        chosen = (name for name in places if also_asked_for(name) and (paths or not _is_bytecode(name)))
        own, environments = installed_files.sift(record, {name: places[name] for name in chosen}, paths)
        reader.left_out |= dict.fromkeys(environments, installed_files.NOT_PULLED)
        others = list(reader.entries(own))
        missing &= still_missing
        for entry in others:
            reader.left_out.pop(entry["path"], None)
    if saved and others:
        for entry in entries:
            if "link" not in entry:
                entry["from"] = f"outputs/{entry['path']}"
    warnings = saved.get("warnings", []) if saved and not paths else []
    return {
        "area": "outputs" if saved and not others else "record",
        "saved": bool(saved),
        "all": everything,
        "screened": not others and (not saved or saved.get("screened", False)),
        "credential_files": job_secrets.paths_of(record) or [],
        "entries": entries + others,
        "folders": empty,
        "written": None if names or paths or everything else summary_of_written(record, has_ended=has_ended),
        "unmatched": unmatched,
        "missing": sorted(missing),
        "warnings": warnings + _warnings(reader.left_out, "Left out {}: {}."),
    }


def snapshot_listing(record: Record, paths: list[str]) -> Listing:
    """What was pushed, listed as outputs are."""
    asked_for, missing = chooser(paths)
    entries, folders = list[Entry](), []
    for pushed in manifest.read(record.manifest):
        if not asked_for(pushed.path):
            continue
        if pushed.kind == manifest.FOLDER:
            folders.append(pushed.path)
        elif pushed.kind == manifest.LINK:
            entries.append({"path": pushed.path, "link": pushed.target})
        else:
            entries.append(
                {
                    "path": pushed.path,
                    "size": pushed.size,
                    "sha256": pushed.digest,
                    "executable": pushed.kind == manifest.PROGRAM,
                    "from": f"{pushed.digest[:2]}/{pushed.digest}",
                    "mtime_ns": pushed.mtime_ns,
                }
            )
    return {"area": "uploads", "entries": entries, "folders": folders, "unmatched": [], "missing": sorted(missing)}


def _besides(outputs: list[str], places: dict[str, str]) -> dict[str, str]:
    """Those of `places` whose names clash with no output's."""
    names = workdirs.FileTree()
    for name in outputs:
        names.add(name, "")
    return {name: place for name, place in places.items() if names.is_free(name)}


class _Reader:
    """Makes entries of files where the job left them. Those of a running job keep their permissions."""

    def __init__(self, record: Record, has_ended: bool) -> None:
        self._record, self._has_ended = f"{record.folder}/", has_ended
        self._in_a_working_folder = re.compile(rf"{re.escape(self._record)}work(?:-\d+)?/(.+)", re.S)
        self.left_out: LeftOut = {}

    def note_folder(self, path: str, error: OSError) -> None:
        self.left_out[path or "."] = error

    def entries(self, places: dict[str, str]) -> Iterator[Entry]:
        for name, place in places.items():
            try:
                yield self._entry(name, place)
            except FileNotFoundError:  # The job has just removed it.
                continue
            except OSError as error:
                self.left_out[name] = error

    def _entry(self, name: str, place: str) -> Entry:
        if stat.S_ISLNK((found := lstat(place)).st_mode):
            if match := self._in_a_working_folder.match(target := readlink(place)):
                target = os.path.relpath(f"/{match[1]}", f"/{os.path.dirname(name)}")
            return {"path": name, "link": target}
        if self._has_ended and place.startswith(self._record) and found.st_uid == os.geteuid():
            permit(place, stat.S_IRUSR)
        entry = save_outputs.file_entry(name, place)
        entry["from"] = place.removeprefix(self._record)
        return entry


def fetch(request: FetchRequest, wire: Wire) -> None:
    """Send bytes `offset` to `size` of each file of a listing. One that has shrunk, gone or been closed ends early."""
    record = sweeps.members(request["id"])[0]
    areas = {"outputs": record.outputs, "record": record.folder, "uploads": upload_cache.Cache(record.user).folder}
    folder, may_be_absolute = f"{areas[request['area']]}/", request["area"] == "record"
    for path, offset, size in request["files"]:
        # An output that is not saved yet may be behind a symlink, anywhere that its owner can read.
        if not isinstance(path, str) or not is_inside(path.removeprefix("/") if may_be_absolute else path):
            raise TpiError(f"{path!r} is not an output of job {record.id}.")
        try:
            _send_file(wire, path if path.startswith("/") else folder + path, offset, size)
        except OSError as error:
            if error.errno not in (*save_outputs.ENTRY_ERRORS, errno.EISDIR):
                raise
        wire.send_piece(b"")
    wire.writer.flush()


def _send_file(wire: Wire, path: str, offset: int, size: int) -> None:
    try:
        file = os.open(path, os.O_RDONLY)
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        with short_path(path) as short:
            file = os.open(short, os.O_RDONLY)
    try:
        while offset < size and (data := os.pread(file, min(CHUNK, size - offset), offset)):
            wire.send_piece(data)
            offset += len(data)
    finally:
        os.close(file)
