"""What a restore would add to a user's files, and what is in its way. Runs as that user, and changes nothing."""

import json
import os
import re
import stat
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

from tpi.files import DAMAGED, lstat, read_json
from tpi.formats import layout
from tpi.node.backup import UNDECODABLE
from tpi.node.backup.survey import room_for
from tpi.node.jobs import extra_files, records
from tpi.node.system import accounts

# An entry is missing, is there, is a folder on both sides, differs, or differs and is nobody's work.
_NEW, _SAME, _BOTH, _DIFFERS, _STALE = "new", "same", "both", "differs", "stale"
_KINDS = {"file": stat.S_IFREG, "dir": stat.S_IFDIR, "symlink": stat.S_IFLNK, "fifo": stat.S_IFIFO}

Entry = dict[str, Any]  # A line of `restic ls --json`.


def compare(user: str, source: dict[str, str], lines: Iterable[bytes]) -> dict[str, dict[str, int]]:
    """The topmost paths that are `new`, `stale` or that `differs`, each with the room that it takes.

    `source` has the `uuid` of the cluster and the id of its `backup`.
    """
    found: dict[str, dict[str, int]] = {_NEW: {}, _STALE: {}, _DIFFERS: {}}
    entered = {f"/{area}/{user}": f"{area}/{user}" for area in ("home", "jobs", "uploads")}  # With their true names.
    top, path, verdict = "\0", "", _SAME
    for entry in map(json.loads, lines):
        if entry.get("type") not in _KINDS:
            continue
        if not entry["path"].startswith(top):
            folder, _, name = entry["path"].rpartition("/")
            if folder not in entered:
                continue
            path, verdict = _look_up(f"{entered[folder]}/{name}", entry, source)
            if verdict == _BOTH:
                entered[entry["path"]] = path
                continue
            top = f"{entry['path']}/"
        if verdict in found:
            found[verdict][path] = found[verdict].get(path, 0) + room_for(entry.get("size", 0))
    return found


def true_paths(top: Path, path: str) -> list[str]:
    """Those below `top` whose last part restic would list as that of `path`."""
    folder, _, name = path.rpartition("/")
    if UNDECODABLE not in name:
        return [path]
    names = os.listdir(top / folder) if os.access(top / folder, os.R_OK) else []
    return [f"{folder}/{each}" for each in names if re.sub("[\udc80-\udcff]", UNDECODABLE, each) == name]


def _look_up(path: str, entry: Entry, source: dict[str, str]) -> tuple[str, str]:
    """A name that may stand for several replaces none of them."""
    for each in true_paths(layout.STATE, path):
        if (verdict := _judge(each, entry, source)) in (_SAME, _BOTH) or each == path:
            return each, verdict
    return path, _NEW


def _judge(path: str, entry: Entry, source: dict[str, str]) -> str:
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


def _is_same(found: os.stat_result, entry: Entry) -> bool:
    """By size and time, as rsync tells."""
    if entry["type"] == "file" and found.st_size != entry.get("size", 0):
        return False
    return abs(datetime.fromisoformat(entry["mtime"]).timestamp() - found.st_mtime) < 1e-5


def _has_gone_on(job: str, source: dict[str, str]) -> bool:
    """Whether this copy was restored unfinished, from another backup of the same cluster."""
    try:
        restored = read_json(layout.STATE / job / "job.json")["restored"]
        return bool(restored["unfinished"] and restored["uuid"] == source["uuid"]) and (
            restored["backup"] != source["backup"]
        )
    except (OSError, *DAMAGED):
        return False
