"""Finding, saving and serving a job's outputs.

An entry is `{"path", "size", "sha256", "executable"}` for a file, and `{"path", "link"}` for a symlink to
another output. Any other symlink to a file counts as that file. In a listing, a file is at `from`, or else at
`path`, in the listing's `area`.
"""

import contextlib
import filecmp
import itertools
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tpi.errors import TpiError
from tpi.files import CHUNK, hash_file, is_inside, read_json, remove_tree, sync, write_json
from tpi.node import patterns, sweeps, uploads
from tpi.node.folders import Work
from tpi.node.records import Record
from tpi.node.wire import Message, Wire

FORMAT = 1


class Found(NamedTuple):
    files: list[str]
    links: dict[str, str]
    unmatched: list[str]
    warnings: list[str]


def find(work: Path, wanted: list[str], is_borrowed: Callable[[str], bool] = lambda _: False) -> Found:
    """A matched folder brings all that is in it, except what a `!` pattern takes out again."""
    rules = patterns.parse(wanted)
    unmatched = [rule for rule in rules if not rule.negated]
    found, links = Found([], {}, [], []), []
    work = work.resolve()

    def walk(prefix: str, parent_chosen: bool) -> Iterator[tuple[str, bool]]:
        try:
            entries = sorted(os.scandir(work / prefix), key=lambda entry: entry.name)
        except FileNotFoundError:
            return
        except PermissionError:
            if parent_chosen:
                raise
            return
        for entry in entries:
            path = prefix + entry.name
            with contextlib.suppress(FileNotFoundError):
                if is_borrowed(path):
                    continue
            try:
                is_folder = entry.is_dir()
            except OSError:  # A loop of symlinks.
                is_folder = False
            unmatched[:] = [rule for rule in unmatched if not rule.matches(os.fsencode(path), is_folder)]
            rule = patterns.last_match(rules, path, is_folder)
            chosen = not rule.negated if rule else parent_chosen
            if entry.is_dir(follow_symlinks=False):
                yield path + "/", chosen
            elif chosen and entry.is_symlink():
                links.append(path)
            elif chosen and entry.is_file():
                found.files.append(path)

    left = [("", False)] if rules else []
    while left:
        left.extend(walk(*left.pop()))

    saved = set(found.files) | {str(parent) for path in found.files for parent in Path(path).parents[:-1]}
    for path in links:
        target = os.path.realpath(work / path)
        if os.path.relpath(target, work) in saved:
            found.links[path] = os.path.relpath(target, (work / path).parent)
        elif os.path.isfile(target):
            found.files.append(path)
        else:
            found.warnings.append(f"Output {path} was not saved: it is a symlink to {os.readlink(work / path)}.")
    found.files.sort()
    found.unmatched.extend(rule.text for rule in unmatched)
    return found


def gather(record: Record, wanted: list[str]) -> tuple[dict[str, Path], Found]:
    """Where each output is, of all workers. One whose name another has written to goes under `node-RANK/`."""
    first, *others = Work.all(record)
    whole = find(first.folder, wanted, first.is_borrowed)
    sources = {path: first.folder / path for path in whole.files}
    folders = {str(parent) for path in sources for parent in Path(path).parents}

    def is_free(name: str) -> bool:
        files = (name, *map(str, Path(name).parents))
        return name not in folders and not any(file in sources or file in whole.links for file in files)

    def name_for(path: str, work: Work) -> str | None:
        if sources.get(path) == first.folder / path and first.is_as_pushed(path):
            return path
        if path in sources and filecmp.cmp(sources[path], work.folder / path, shallow=False):
            return None
        aside = (f"node-{work.rank}{'_' * tries}/{path}" for tries in itertools.count())
        return next(filter(is_free, itertools.chain([path], aside)))

    for work in others:
        found = find(work.folder, wanted, work.is_borrowed)
        whole.unmatched[:] = [pattern for pattern in whole.unmatched if pattern in found.unmatched]
        whole.warnings.extend(warning for warning in found.warnings if warning not in whole.warnings)
        for path in filter(work.owns, found.files):
            with contextlib.suppress(FileNotFoundError):  # A running job has just removed it.
                if name := name_for(path, work):
                    sources[name] = work.folder / path
                    folders.update(map(str, Path(name).parents))
        for path, target in found.links.items():
            aim = os.path.normpath(Path(path).parent / target)
            if work.owns(path) and is_free(path) and (aim in sources or aim in folders):
                whole.links[path] = target
    return sources, whole


def _entry(name: str, file: Path) -> dict[str, Any]:
    if not os.access(file, os.R_OK):  # The job's own chmod must not keep its owner from the file.
        file.chmod(file.stat().st_mode | stat.S_IRUSR)
    size, digest = hash_file(file)
    return {"path": name, "size": size, "sha256": digest, "executable": bool(file.stat().st_mode & stat.S_IXUSR)}


def _link_entries(found: Found) -> list[dict[str, Any]]:
    return [{"path": path, "link": target} for path, target in found.links.items()]


def save(record: Record, wanted: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Put the outputs on disk for good, with their checksums. Gives a summary and warnings."""
    sources, found = gather(record, wanted)
    remove_tree(record.outputs)
    record.outputs.mkdir()
    entries = []
    for name, source in sources.items():
        target = record.outputs / name
        target.parent.mkdir(parents=True, exist_ok=True)
        # A hard link costs no space. A file with other names, though, could change under one of them.
        if source.is_symlink() or source.stat().st_nlink > 1 or not _hard_link(source, target):
            shutil.copy(source, target)
        entries.append(_entry(name, target))
        sync(target)
    for folder, _, _ in os.walk(record.outputs):
        sync(Path(folder))
    listing = {"format": FORMAT, "entries": entries + _link_entries(found), "unmatched": found.unmatched}
    write_json(record.outputs_file, listing)
    summary = {
        "files": len(entries),
        "size": sum(entry["size"] for entry in entries),
        "unmatched": found.unmatched,
    }
    return summary, found.warnings + [f"Output pattern '{pattern}' matched nothing." for pattern in found.unmatched]


def _hard_link(source: Path, target: Path) -> bool:
    try:
        os.link(source, target)
    except OSError:
        return False
    return True


def chooser(paths: list[str]) -> tuple[Callable[[str], bool], set[str]]:
    """A test of whether `paths` ask for a file, and those of them that no file has met so far.

    Each is a file, a folder or a wildcard, from the project's root.
    """
    rules = {path: patterns.parse(["/" + path.lstrip("/")]) for path in paths if re.search(r"^/|[*?[]", path)}
    wanted, missing = set(paths), set(paths)

    def asked_for(path: str) -> bool:
        names = [path, *map(str, Path(path).parents[:-1])] if paths else []
        matches = wanted.intersection(names) | {
            asked for asked, rule in rules.items() if any(patterns.last_match(rule, name, True) for name in names)
        }
        missing.difference_update(matches)
        return bool(matches) or not paths

    return asked_for, missing


def listing(record: Record, paths: list[str]) -> Message:
    """The saved outputs, or, while the job runs and after its node died, what the working folders have now."""
    asked_for, missing = chooser(paths)
    if saved := read_json(record.outputs_file):
        entries, unmatched = (
            [entry for entry in saved["entries"] if asked_for(entry["path"])],
            saved["unmatched"],
        )
    else:
        sources, found = gather(record, record.job()["spec"]["outputs"])
        entries, unmatched = (
            [entry for entry in _link_entries(found) if asked_for(entry["path"])],
            found.unmatched,
        )
        for path in filter(asked_for, sources):
            with contextlib.suppress(FileNotFoundError):  # The job has just removed it.
                entries.append(_entry(path, sources[path]) | {"from": str(sources[path].relative_to(record.folder))})
    return {
        "area": "outputs" if saved else "record",
        "entries": entries,
        "unmatched": unmatched,
        "missing": sorted(missing),
    }


def fetch(request: Message, wire: Wire) -> None:
    """Send bytes `offset` to `size` of each file of a listing. One that has shrunk or gone ends early."""
    record = sweeps.members(request["id"])[0]
    areas = {"outputs": record.outputs, "record": record.folder, "uploads": uploads.Cache(record.user).folder}
    folder = areas[request["area"]]
    for path, offset, size in request["files"]:
        if not is_inside(path):
            raise TpiError(f"{path!r} is not an output of job {record.id}.")
        try:
            with (folder / path).open("rb", buffering=0) as file:
                file.seek(offset)
                while offset < size and (data := file.read(min(CHUNK, size - offset))):
                    wire.send({"more": True}, data, flush=False)
                    offset += len(data)
        except FileNotFoundError:
            pass
        wire.send({}, flush=False)
    wire.writer.flush()
