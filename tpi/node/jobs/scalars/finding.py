"""Which of a job's files may have scalars, found in a time that does not grow with a data set beside them."""

import heapq
import itertools
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from tpi.node.jobs import archive_excludes
from tpi.node.jobs.save_outputs import ENTRY_ERRORS

Kind = Literal["events", "json", "printed"]  # Where two have a tag, the earlier kind counts.

_MOST_ENTRIES, _MOST_IN_A_FOLDER, _ENTRIES_FOR_A_FOLDER = 100_000, 20_000, 20

_TELLING = re.compile(r"metric|scalar|history|stats|results?\b|(?<![a-z])log(s|ging|ger)?(?![a-z])", re.I)
_PERHAPS = re.compile(r"train|val|test|progress|loss", re.I)
_RANK = re.compile(r"[-_.]?(?<![a-z])rank[-_=]?(\d+)", re.I)
_HOST = re.compile(r"tfevents\.\d+\.(.+?)(?:\.\d+\.\d+(?:\.v2)?)?$")
# What differs between a job's attempts: Lightning's versions, and times as PyTorch, Keras, Hydra and others write them.
_OF_A_START = re.compile(
    r"version_\d+|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d|(?<![\d.])1\d{9}(?:\.\d+)?"
    r"|20\d\d[-_.]?[01]\d[-_.]?[0-3]\d(?:[-_T /]*\d\d(?:[-_:.]?\d+){1,3})?"
)


class Found(NamedTuple):
    paths: list[str]  # The likeliest first.
    is_whole: bool


def kind_of(path: str) -> Kind | None:
    folder, _, name = path.rpartition("/")
    if "tfevents" in name:
        return None if name.endswith((".profile-empty", ".sagemaker-uploaded")) else "events"
    if name.endswith((".jsonl", ".ndjson", ".log")):
        return "json"
    is_likely = name.endswith((".json", ".txt")) and (
        _TELLING.search(name) or _PERHAPS.search(name) or folder.rpartition("/")[2] in ("log", "logs")
    )
    return "json" if is_likely else None


def is_named_for_scalars(path: str) -> bool:
    """Whether lines with no step count in this file."""
    name = path.rpartition("/")[2]
    return bool(_TELLING.search(name.removesuffix(".log").replace("_", " ")))


def rank_of(path: str) -> int:
    return int(found[1][:9]) if (found := _RANK.search(path)) else 0


def run_of(path: str) -> str:
    """What a file has in common with those that other ranks and attempts write in its place."""
    folder, _, name = path.rpartition("/")
    if host := _HOST.search(name):
        run = re.sub(rf"(?<=\d\d-\d\d)_{re.escape(host[1])}", "", folder)
    else:
        run = folder if "tfevents" in name else os.path.splitext(path)[0]
    parts = _OF_A_START.sub("", _RANK.sub("", run)).split("/")
    return "/".join(filter(None, (part.strip("-_. ") for part in parts)))


def find(work: Path) -> Found:
    """Folders with few siblings come first, so `logs/fit/…/train` is reached before a data set's thousand classes."""
    paths, left, entries, is_whole = list[str](), [(1, "")], 0, True
    while left and entries < _MOST_ENTRIES:
        crowd, folder = heapq.heappop(left)
        if folder and archive_excludes.kind_of(folder, f"{work}/{folder}", True):
            continue
        inner, listed = [], _listed(f"{work}/{folder}")
        for entry in listed:
            path = f"{folder}/{entry.name}" if folder else entry.name
            if entry.name.startswith("."):
                continue
            if entry.is_dir(follow_symlinks=False):
                inner.append(path)
            elif entry.is_file(follow_symlinks=False) and kind_of(path):
                paths.append(path)
        for path in inner:
            if path.rpartition("/")[2] != "wandb":  # It has copies of the job's log and events.
                heapq.heappush(left, (crowd * (len(inner) + 1), path))
        entries += len(listed) + _ENTRIES_FOR_A_FOLDER
        is_whole &= len(listed) < _MOST_IN_A_FOLDER
    paths.sort(key=lambda path: (rank_of(path), kind_of(path) != "events", not is_named_for_scalars(path)))
    return Found(paths, is_whole and not left)


def _listed(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(itertools.islice(entries, _MOST_IN_A_FOLDER))
    except OSError as error:
        if error.errno not in ENTRY_ERRORS:  # Else the job has yet to begin, or has closed or removed the folder.
            raise
        return []
