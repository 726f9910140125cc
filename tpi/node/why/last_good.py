"""A project's last good run, and what has changed since."""

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice

from tpi import text
from tpi.errors import TpiError
from tpi.formats import manifest, parsing
from tpi.formats.job_record import JobRecord
from tpi.formats.job_record_parts import Created
from tpi.formats.why import Change, ChangedFiles, Comparison, LogError
from tpi.node.jobs import installed, metrics
from tpi.node.jobs.records import COMPLETED, JOB_ID, Record
from tpi.node.why.error_kinds import INSTALL

log = logging.getLogger(__name__)

MOST_PATHS = 50
_MOST_GUESSES = 20  # Of records that name no project, how many have their files compared.
_LABELS = ("format", "title", "tags", "after", "sweep")  # Settings that change nothing of how a job runs.


def find(record: Record, job: JobRecord) -> Record | None:
    """The user's latest earlier job of the same project that completed.

    job.json is never older than its job, so once one is found, the files that are older still need not be read.
    """
    best, newest, guesses = None, 0.0, _MOST_GUESSES
    for written, name in _by_age(record):
        if written < newest:
            break
        other = Record(record.folder.with_name(name))
        try:
            stored = other.job_file.read_bytes()
            if not _may_match(job, stored, may_guess=guesses > 0):
                continue
            if not newest < parsing.loads(Created, stored)["created"] < job["created"]:
                continue
            if other.attempts()[-1].state().get("status") != COMPLETED:
                continue
            earlier = other.job()
            if "origin" in job and "origin" in earlier:
                is_same = job["origin"]["project"] == earlier["origin"]["project"]
            else:
                guesses -= 1
                is_same = _share_most_files(record, other)
        except (TpiError, OSError) as error:  # It is damaged, or has been deleted meanwhile.
            log.debug("%s is passed over: %s", name, error)
            continue
        if is_same:
            best, newest = other, earlier["created"]
    return best


def _by_age(record: Record) -> list[tuple[float, str]]:
    """When each other job's job.json was written, the latest first. A second is added for the file system's clock."""
    folder, found = str(record.folder.parent), []
    for name in filter(JOB_ID.fullmatch, os.listdir(folder)):
        try:
            found.append((os.stat(f"{folder}/{name}/job.json").st_mtime + 1, name))
        except (FileNotFoundError, NotADirectoryError):  # Deleted meanwhile, or no record.
            continue
    return sorted((each for each in found if each[1] != record.id), reverse=True)


def _may_match(job: JobRecord, stored: bytes, *, may_guess: bool) -> bool:
    """Without parsing, which would be most of the cost."""
    if "origin" not in job or b'"origin"' not in stored:
        return may_guess
    return json.dumps(job["origin"]["project"]).encode() in stored


def _share_most_files(record: Record, other: Record) -> bool:
    """By the names that their manifests begin with."""
    ours, theirs = ({entry.path for entry in islice(manifest.read(each.manifest), 1000)} for each in (record, other))
    return 2 * len(ours & theirs) > len(ours | theirs)


def compare(good: Record, record: Record, error: LogError | None) -> Comparison:
    """The files and packages that the error's lines name come first."""
    before, after = good.job(), record.job()
    named = "\n".join(error["lines"]).lower() if error else ""
    commits = _commit(before), _commit(after)
    machines = _cluster(good), _cluster(record)
    shared = [name for name in machines[1] if name in machines[0]]
    return {
        "job": good.id,
        "created": text.timestamp(before["created"]),
        "commit": Change(name="commit", before=commits[0], after=commits[1]) if all(commits) else None,
        "files": _files(good, record, named),
        "settings": _changes(_settings(before), _settings(after)),
        "packages": None if error and error["kind"] == INSTALL else _packages(good, record, named),
        "cluster": _changes(*({name: each[name] for name in shared} for each in machines)) if shared else None,
    }


def _changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[Change]:
    names = [name for name in {**after, **before} if before.get(name) != after.get(name)]
    return [Change(name=name, before=before.get(name), after=after.get(name)) for name in names]


def _commit(job: JobRecord) -> str | None:
    git = job["origin"]["git"] if "origin" in job else None
    if not git or not git["commit"]:
        return None
    return git["commit"][:10] + (" with edits" if git["dirty"] else "")


def _contents(record: Record) -> Iterator[tuple[str, str]]:
    for entry in manifest.read(record.manifest):
        if entry.kind != manifest.FOLDER and not entry.path.startswith(".git/"):
            yield entry.path, entry.kind + entry.digest + entry.target


def _files(good: Record, record: Record, named: str) -> ChangedFiles | None:
    try:
        before, changes = dict(_contents(good)), {}
        for path, content in _contents(record):
            if (old := before.pop(path, None)) != content:
                changes[path] = "changed" if old else "added"
    except (TpiError, OSError) as error:
        log.warning("The files of %s and %s cannot be compared: %s", good.id, record.id, error)
        return None
    changes |= dict.fromkeys(before, "removed")
    words = set(re.findall(r"[\w./-]+", named))
    first = sorted(changes, key=lambda path: (path.lower() not in words, changes[path] != "changed", path))
    return {"count": len(changes), "paths": {text.path(path): changes[path] for path in first[:MOST_PATHS]}}


def _settings(job: JobRecord) -> dict[str, str]:
    spec: dict[str, object] = {key: value for key, value in job["spec"].items() if key not in _LABELS}
    variables = job["spec"]["env"] | (job["sweep"]["values"] if "sweep" in job else {})
    commands = {f"command {number}": each for number, each in enumerate(job["spec"]["commands"], 1)}
    spec |= {"env": None, "commands": None, **commands, **{f"${name}": value for name, value in variables.items()}}
    given = {key: value for key, value in spec.items() if value not in (None, [], {})}
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in given.items()}


def _packages(good: Record, record: Record, named: str) -> list[Change] | None:
    before, after = installed.of(good), installed.of(record)
    if before is None or after is None:
        return None
    words = set(re.findall(r"[a-z\d-]+", named.replace("_", "-")))
    changes = _changes(*({**each["packages"], "python": each["python"] or "unknown"} for each in (before, after)))
    return sorted(changes, key=lambda each: (each["name"] not in words, not (each["before"] and each["after"])))


def _cluster(record: Record) -> dict[str, str]:
    """What its last attempt ran on. Where its workers differ, each value."""
    attempt = next((each for each in reversed(record.attempts()) if each.ranks()), None)
    if attempt is None:
        return {}
    facts: list[tuple[str, object]] = [("cluster", record.job()["cluster"])]
    try:
        state = attempt.state()
    except TpiError as error:
        log.debug("%s", error)
    else:
        facts += [("image", state.get("image_digest")), *(("nodes", node) for node in state.get("nodes", ()))]
    for rank in attempt.ranks():
        facts += attempt.worker_state(rank).get("machine", {}).items()
        if hardware := metrics.read(attempt.metrics(rank), latest=True)[0]:
            facts += [("CPU", hardware["cpu_model"]), ("GPU", hardware["gpu_model"])]
            facts += [("driver", gpu.get("driver")) for gpu in hardware["gpus"]]
    values: dict[str, set[str]] = {}
    for name, value in facts:
        if value:
            values.setdefault(name, set()).add(str(value))
    return {name: text.some(sorted(each), 8) for name, each in values.items()}
