"""`tpi storage cp` and `ls`. A folder's contents go into the destination, so a copy that is run again resumes."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypedDict

from tpi import text
from tpi.errors import BadInput, NotFound, TpiError
from tpi.files import is_inside
from tpi.formats.job_files import Entry, FileEntry
from tpi.formats.volume_verbs import StorageEntry
from tpi.jobs.progress import Reporter
from tpi.jobs.pull_batch import SMALL, Batch, offset_of
from tpi.jobs.pull_folder import Target
from tpi.node.rpc import volume_files
from tpi.remote.session import retrying
from tpi.storage.access import open_store
from tpi.storage.store import Changed, Store
from tpi.workspace.folder import Workspace

_Pair = tuple[Path, StorageEntry]  # A local path, and what is or will be stored for it.


class FileInfo(TypedDict):
    """An entry of `tpi storage ls --json`."""

    path: str
    kind: str
    size: int
    modified: str | None


# What `tpi storage cp --json` prints. `files` and `size` count what was copied.
CopyResult = TypedDict(
    "CopyResult",
    {"id": str, "from": str, "to": str, "files": int, "size": int, "unchanged": int, "left_out": list[str]},
)


class _Outcome(NamedTuple):
    copied: list[StorageEntry]
    unchanged: int
    left_out: list[str]


def parse(argument: str) -> tuple[str, str] | None:
    """`ID:PATH` as the id and the path from the storage's root. None for a local path."""
    if not (match := re.fullmatch(r"([a-z][a-z0-9-]*):(.*)", argument, re.S)):
        return None
    path = "/".join(part for part in match[2].split("/") if part not in ("", "."))
    if (path and not is_inside(path)) or match[2].startswith("//"):
        raise BadInput(f"{argument}: expected ID:PATH, with a path from the storage's root that has no '..'.")
    return match[1], path


def list_files(workspace: Workspace, argument: str, *, recursive: bool = False) -> list[FileInfo]:
    """What is in the folder at `ID:PATH` or `ID`, or the one file there."""
    storage_id, path = parse(argument) or (argument, "")
    if not (found := open_store(workspace, storage_id, writing=False).entries(path, recursive)):
        raise NotFound(f"'{storage_id}' has no {path}.")
    listed = found[1:] if found[0]["kind"] == "folder" else found
    return [
        FileInfo(path=entry["path"], kind=entry["kind"], size=entry["size"], modified=text.timestamp(entry["modified"]))
        for entry in listed
    ]


def copy(
    workspace: Workspace, source: str, destination: str, *, force: bool = False, reporter: Reporter | None = None
) -> CopyResult:
    """Copy to or from `ID:PATH`. If a different file is in the way, nothing is copied without `force`."""
    reporter, into_folder = reporter or Reporter(), destination.endswith(("/", ":"))
    try:
        match parse(source), parse(destination):
            case None, (storage_id, path):
                if not source or not os.path.exists(source):
                    raise BadInput(f"{source}: there is no such file or folder.")
                store = open_store(workspace, storage_id, writing=True)
                done = retrying(lambda: _upload(store, Path(source), path, into_folder, force, reporter))
            case (storage_id, path), None:
                store = open_store(workspace, storage_id, writing=False)
                done = retrying(lambda: _download(store, path, Path(destination), into_folder, force, reporter))
            case _:
                raise BadInput(
                    "Copy between this machine and storage: exactly one side is ID:PATH, as in `data:/sets`."
                )
        if done.left_out:
            reporter.warn(f"Left out, as special files or symlinks that cannot be kept: {text.some(done.left_out)}.")
    finally:
        reporter.end()
    files = [entry for entry in done.copied if entry["kind"] != "folder"]
    return {
        "id": storage_id,
        "from": source,
        "to": destination,
        "files": len(files),
        "size": sum(entry["size"] for entry in files),
        "unchanged": done.unchanged,
        "left_out": done.left_out,
    }


def _equal(store: Store, pairs: list[_Pair]) -> set[str]:
    """The paths of the stored entries that are the same as their local counterparts."""
    equal, of_one_size = set(), []
    for local, entry in pairs:
        if entry["kind"] == "link" and local.is_symlink() and os.readlink(local) == entry["link"]:
            equal.add(entry["path"])
        elif entry["kind"] == "file" and local.is_file() and local.stat().st_size == entry["size"]:
            of_one_size.append((local, entry))
    if of_one_size:
        answers = store.same(of_one_size)
        equal.update(entry["path"] for (_, entry), is_same in zip(of_one_size, answers, strict=True) if is_same)
    return equal


def _upload(store: Store, source: Path, path: str, into_folder: bool, force: bool, reporter: Reporter) -> _Outcome:
    root = source.resolve()
    local: list[_Pair] = []
    if root.is_dir():
        for entry in volume_files.entries(root, "", True):
            local.append((root / entry["path"], {**entry, "path": posixpath.join(path, entry["path"]).rstrip("/")}))
    else:
        if into_folder or _is_folder(store, path):
            path = posixpath.join(path, source.name)
        local = [(root, {**entry, "path": path}) for entry in volume_files.entries(root.parent, root.name, False)]
    if not store.keeps_links:
        local = [(file, _followed(file, entry) if entry["kind"] == "link" else entry) for file, entry in local]
    left_out = [str(file) for file, entry in local if entry["kind"] == "other"]
    local = [(file, entry) for file, entry in local if entry["kind"] != "other"]

    equal = _already_stored(store, path, local, force)
    wanted = [(file, entry) for file, entry in local if entry["path"] not in equal]
    reporter.begin("Copying", sum(entry["size"] for _, entry in wanted))
    store.put(wanted, force, reporter.advance)
    return _Outcome([entry for _, entry in wanted], len(equal), left_out)


def _is_folder(store: Store, path: str) -> bool:
    found = store.entries(path, False)
    return bool(found) and found[0]["kind"] == "folder"


def _followed(link: Path, entry: StorageEntry) -> StorageEntry:
    """For a store that keeps no links. A link to a file goes as that file, and any other is left out."""
    real = Path(os.path.realpath(link))
    found = next(volume_files.entries(real.parent, real.name, False), entry)
    return {**found, "path": entry["path"], "kind": "file" if found["kind"] == "file" else "other"}


def _already_stored(store: Store, path: str, local: list[_Pair], force: bool) -> set[str]:
    """The paths that need no upload. Raises if something else is in the way of any other."""
    stored = {entry["path"]: entry for entry in store.entries(path, True)}
    clashes = [(file, entry, stored[entry["path"]]) for file, entry in local if entry["path"] in stored]
    unlike = [ours["path"] for _, ours, theirs in clashes if (ours["kind"] == "folder") != (theirs["kind"] == "folder")]
    if unlike:
        raise TpiError(f"Nothing was copied: {text.some(unlike)} is a folder on one side only. Move it.")
    equal = _equal(store, [(file, theirs) for file, ours, theirs in clashes if ours["kind"] == theirs["kind"]])
    differing = [ours["path"] for _, ours, _ in clashes if ours["kind"] != "folder" and ours["path"] not in equal]
    if differing and not force:
        raise TpiError(
            f"Nothing was copied, because it would overwrite different files: {text.some(differing)}. Use --force."
        )
    return equal


def _download(
    store: Store, path: str, destination: Path, into_folder: bool, force: bool, reporter: Reporter
) -> _Outcome:
    found = store.entries(path, True)
    if not found:
        raise NotFound(f"The storage has no {path}.")
    # `stored` has each entry by its path below the destination.
    if found[0]["kind"] == "folder":
        prefix = f"{path}/" if path else ""
        stored = {entry["path"].removeprefix(prefix): entry for entry in found[1:]}
    elif into_folder or destination.is_dir():
        stored = {posixpath.basename(path): found[0]}
    else:
        destination, stored = destination.parent, {destination.name: found[0]}
    if destination.exists() and not destination.is_dir():
        raise BadInput(f"{destination} is not a folder.")

    target = Target(destination)
    entries: list[Entry] = []
    left_out, folders = [], []
    for name, each in stored.items():
        if each["kind"] == "folder":
            folders.append(name)
        elif each["kind"] == "file":
            # Target tells versions of a partial file apart by `sha256`, for which any version mark will do.
            entries.append(
                FileEntry(path=name, size=each["size"], sha256=each["version"], executable=each["executable"])
            )
        elif each["kind"] == "link" and target.keeps(name, each["link"]):
            entries.append({"path": name, "link": each["link"]})
        else:
            left_out.append(name)

    with target.opened():
        names = [entry["path"] for entry in entries if is_inside(entry["path"])]
        equal = _equal(store, [(target.root / name, stored[name]) for name in names])
        wanted = target.to_fetch(entries, force, lambda entry: stored[entry["path"]]["path"] in equal)
        files = [(entry, stored[entry["path"]]) for entry in wanted if "link" not in entry]
        _fetch(store, target, files, force, reporter)
        for entry in wanted:
            if "link" in entry:
                target.land(entry, force)
        for name in folders:
            target.make_folder(name)
    return _Outcome([stored[entry["path"]] for entry in wanted], len(equal), left_out)


def _fetch(
    store: Store, target: Target, files: list[tuple[FileEntry, StorageEntry]], force: bool, reporter: Reporter
) -> None:
    """Fetch files, each large one from where an earlier try stopped."""
    misfits: dict[str, str] = {}
    batch = Batch(target, force, lambda _: None, misfits)
    offsets = [offset_of(entry, target) for entry, _ in files]
    reporter.begin("Copying", sum(entry["size"] for entry, _ in files) - sum(offsets))
    stream = store.get([(stored, offset) for (_, stored), offset in zip(files, offsets, strict=True)])
    try:
        for entry, stored in files:
            try:
                _receive(stream, entry, target, batch, force, reporter)
            except Changed:
                target.discard(entry)
                raise TpiError(f"{stored['path']} changed during the copy, and was not fetched. Copy again.") from None
    finally:
        batch.land()
    if misfits:
        named = text.some(f"{text.path(path)} ({why})" for path, why in misfits.items())
        raise TpiError(f"{target.root} cannot hold {named}. Copy to another file system.")


def _receive(
    stream: Iterator[bytes], entry: FileEntry, target: Target, batch: Batch, force: bool, reporter: Reporter
) -> None:
    if entry["size"] <= SMALL:
        whole = bytearray()
        while (data := next(stream)) and len(whole) <= entry["size"]:
            whole += data
        if len(whole) != entry["size"]:
            raise Changed
        reporter.advance(len(whole))
        batch.add(entry, bytes(whole))
        return
    batch.land_before(entry)
    (partial := target.partial(entry)).parent.mkdir(exist_ok=True)
    with partial.open("ab") as file:
        while data := next(stream):
            reporter.advance(file.write(data))
        if file.tell() != entry["size"]:
            raise Changed
    target.land(entry, force)
