"""What a restore would add to a user's files, and what is in its way. Runs as that user, and changes nothing."""

import json
import logging
import os
import re
import stat
import sys
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import TypedDict

from tpi.files import lstat
from tpi.formats import layout, parsing
from tpi.formats.backup import Comparison, Source
from tpi.formats.job_record import Restored
from tpi.node.backup import UNDECODABLE
from tpi.node.backup.survey import room_for
from tpi.node.jobs import extra_files, records
from tpi.node.system import accounts

log = logging.getLogger(__name__)

# An entry is missing, is there, is a folder on both sides, differs, or differs and is nobody's work.
_NEW, _SAME, _BOTH, _DIFFERS, _STALE = "new", "same", "both", "differs", "stale"
_KINDS = {"file": stat.S_IFREG, "dir": stat.S_IFDIR, "symlink": stat.S_IFLNK, "fifo": stat.S_IFIFO}


class _Entry(TypedDict, total=False):
    """A line of `restic ls --json`. The first is about the snapshot, and has none of these keys."""

    type: str
    path: str
    size: int
    mtime: str


class _RestoredRecord(TypedDict, total=False):
    """All that is needed here of a `JobRecord`."""

    restored: Restored


def main(user: str, source: str) -> None:
    """Print the `Comparison` for the listing on standard input."""
    print(json.dumps(compare(user, parsing.loads(Source, source), sys.stdin.buffer)))


def compare(user: str, source: Source, lines: Iterable[bytes]) -> Comparison:
    """Compare restic's listing of a snapshot with the user's files."""
    found: dict[str, dict[str, int]] = {_NEW: {}, _STALE: {}, _DIFFERS: {}}
    entered = {f"/{area}/{user}": f"{area}/{user}" for area in ("home", "jobs", "uploads")}  # With their true names.
    top, path, outcome = "\0", "", _SAME
    for line in lines:
        entry = parsing.loads(_Entry, line, "restic's listing")
        if entry.get("type") not in _KINDS:
            continue
        if not entry["path"].startswith(top):
            folder, _, name = entry["path"].rpartition("/")
            if folder not in entered:
                continue
            path, outcome = _look_up(f"{entered[folder]}/{name}", entry, source)
            if outcome == _BOTH:
                entered[entry["path"]] = path
                continue
            top = f"{entry['path']}/"
        if outcome in found:
            found[outcome][path] = found[outcome].get(path, 0) + room_for(entry.get("size", 0))
    return Comparison(new=found[_NEW], stale=found[_STALE], differs=found[_DIFFERS])


def true_paths(top: Path, path: str) -> list[str]:
    """The paths below `top` whose last part restic would list as that of `path`."""
    folder, _, name = path.rpartition("/")
    if UNDECODABLE not in name:
        return [path]
    names = os.listdir(top / folder) if os.access(top / folder, os.R_OK) else []
    return [f"{folder}/{each}" for each in names if re.sub("[\udc80-\udcff]", UNDECODABLE, each) == name]


def _look_up(path: str, entry: _Entry, source: Source) -> tuple[str, str]:
    """An entry's true path, and how it compares. A name that may stand for several replaces none of them."""
    for each in true_paths(layout.STATE, path):
        if (outcome := _compare_entry(each, entry, source)) in (_SAME, _BOTH) or each == path:
            return each, outcome
    return path, _NEW


def _compare_entry(path: str, entry: _Entry, source: Source) -> str:
    area, _, name = path.split("/", 2)
    try:
        found = lstat(layout.STATE / path)
    except (FileNotFoundError, PermissionError):  # What is new replaces nothing, should it be there after all.
        return _NEW
    if area == "jobs" and records.JOB_ID.fullmatch(name):
        return _DIFFERS if _has_gone_on(path, source) else _SAME
    if area == "jobs" and records.is_sweep(name.removesuffix(".json")):
        return _SAME
    is_of_a_kind = stat.S_IFMT(found.st_mode) == _KINDS[entry["type"]]
    if is_of_a_kind and entry["type"] == "dir":
        return _BOTH
    if area == "uploads":  # Named by their content.
        return _SAME if is_of_a_kind and found.st_size == entry.get("size", 0) else _STALE
    if area == "home" and f"{accounts.OWN_KEY}/".startswith(f"{name}/"):  # SSH between nodes needs it.
        return _SAME
    if is_of_a_kind and _is_same(found, entry):
        return _SAME
    return _STALE if area == "home" and extra_files.is_as_made(name, str(layout.STATE / path), found) else _DIFFERS


def _is_same(found: os.stat_result, entry: _Entry) -> bool:
    """Whether they are the same by size and time, as rsync tells."""
    if entry["type"] == "file" and found.st_size != entry.get("size", 0):
        return False
    return abs(datetime.fromisoformat(entry["mtime"]).timestamp() - found.st_mtime) < 1e-5


def _has_gone_on(job: str, source: Source) -> bool:
    """Whether this copy was restored unfinished, from another backup of the same cluster."""
    try:
        record = parsing.read(_RestoredRecord, layout.STATE / job / "job.json")
    except (parsing.Damaged, OSError) as error:
        log.warning("A restore leaves %s as it is: %s", job, error)
        return False
    if not record or "restored" not in record:
        return False
    restored = record["restored"]
    return restored["unfinished"] and restored["uuid"] == source["uuid"] and restored["backup"] != source["backup"]
