"""`tpi storage cp` and `ls`. A folder's contents go into the destination, so a copy that is run again resumes."""

import os
import posixpath
import re
from pathlib import Path
from typing import Any

from tpi import text
from tpi.errors import BadInput, NotFound, TpiError
from tpi.files import is_inside
from tpi.jobs.progress import Reporter
from tpi.jobs.pull_folder import Target
from tpi.node.rpc import volume_files
from tpi.remote.session import retrying
from tpi.storage.access import open_store
from tpi.storage.store import Changed, Entry, Store
from tpi.text import timestamp
from tpi.workspace.folder import Workspace

Copied = dict[str, Any]


def parse(argument: str) -> tuple[str, str] | None:
    """`ID:PATH` as the id and the path from the storage's root. None for a local path."""
    if not (match := re.fullmatch(r"([a-z][a-z0-9-]*):(.*)", argument, re.S)):
        return None
    path = "/".join(part for part in match[2].split("/") if part not in ("", "."))
    if (path and not is_inside(path)) or match[2].startswith("//"):
        raise BadInput(f"{argument}: expected ID:PATH, with a path from the storage's root that has no '..'.")
    return match[1], path


def list_files(workspace: Workspace, argument: str, *, recursive: bool = False) -> list[dict[str, Any]]:
    storage_id, path = parse(argument) or (argument, "")
    if not (found := open_store(workspace, storage_id, writing=False).entries(path, recursive)):
        raise NotFound(f"'{storage_id}' has no {path}.")
    shown = found[1:] if found[0]["kind"] == "folder" else found
    return [
        {key: entry[key] for key in ("path", "kind", "size")} | {"modified": timestamp(entry["modified"])}
        for entry in shown
    ]


def copy(
    workspace: Workspace, source: str, destination: str, *, force: bool = False, reporter: Reporter | None = None
) -> Copied:
    """One of the two is `ID:PATH`. If a different file is in the way, nothing is copied without `force`."""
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
    finally:
        reporter.end()
    return {"id": storage_id, "from": source, "to": destination, **done}


def _equal(store: Store, pairs: list[tuple[Path, Entry]]) -> set[str]:
    """The paths of the entries that are the same as their local counterparts."""
    links = [
        e["path"] for path, e in pairs if e["kind"] == "link" and path.is_symlink() and os.readlink(path) == e["link"]
    ]
    files = [
        (path, e) for path, e in pairs if e["kind"] == "file" and path.is_file() and path.stat().st_size == e["size"]
    ]
    return {
        *links,
        *(e["path"] for (_, e), same in zip(files, store.same(files) if files else [], strict=True) if same),
    }


def _summary(copied: list[Entry], unchanged: int, left_out: list[str], reporter: Reporter) -> Copied:
    if left_out:
        reporter.warn(f"Left out, as special files or symlinks that cannot be kept: {text.some(left_out)}.")
    files = [entry for entry in copied if entry["kind"] != "folder"]
    return {"files": len(files), "size": sum(e["size"] for e in files), "unchanged": unchanged, "left_out": left_out}


def _upload(store: Store, source: Path, path: str, into_folder: bool, force: bool, reporter: Reporter) -> Copied:
    root, name = source.resolve(), source.name
    if root.is_dir():
        local = [
            (root / e["path"], e | {"path": posixpath.join(path, e["path"]).rstrip("/")})
            for e in volume_files.entries(root, "", True)
        ]
    else:
        if into_folder or [entry["kind"] for entry in store.entries(path, False)[:1]] == ["folder"]:
            path = posixpath.join(path, name)
        local = [(root, entry | {"path": path}) for entry in volume_files.entries(root.parent, root.name, False)]
    if not store.keeps_links:  # A link to a file goes as that file.
        local = [(p, _followed(p, e) if e["kind"] == "link" else e) for p, e in local]
    left_out = [str(file) for file, entry in local if entry["kind"] == "other"]
    local = [pair for pair in local if pair[1]["kind"] != "other"]

    there = {entry["path"]: entry for entry in store.entries(path, True)}
    clashes = [(file, entry, there[entry["path"]]) for file, entry in local if entry["path"] in there]
    if unlike := [e["path"] for _, e, other in clashes if (e["kind"] == "folder") != (other["kind"] == "folder")]:
        raise TpiError(f"Nothing was copied: {text.some(unlike)} is a folder on one side only. Move it.")
    equal = _equal(store, [(file, other) for file, entry, other in clashes if entry["kind"] == other["kind"]])
    differing = [e["path"] for _, e, _ in clashes if e["kind"] != "folder" and e["path"] not in equal]
    if differing and not force:
        raise TpiError(
            f"Nothing was copied, because it would overwrite different files: {text.some(differing)}. Use --force."
        )

    wanted = [(file, entry) for file, entry in local if entry["path"] not in equal]
    reporter.begin("Copying", sum(int(entry["size"]) for _, entry in wanted))
    store.put(wanted, force, reporter.advance)
    return _summary([entry for _, entry in wanted], len(equal), left_out, reporter)


def _followed(link: Path, entry: Entry) -> Entry:
    real = Path(os.path.realpath(link))
    found = next(volume_files.entries(real.parent, real.name, False), entry)
    return found | {"path": entry["path"], "kind": "file" if found["kind"] == "file" else "other"}


def _download(store: Store, path: str, destination: Path, into_folder: bool, force: bool, reporter: Reporter) -> Copied:
    if not (found := store.entries(path, True)):
        raise NotFound(f"The storage has no {path}.")
    if found[0]["kind"] == "folder":
        names = {entry["path"]: entry["path"].removeprefix(f"{path}/" if path else "") for entry in found[1:]}
    elif into_folder or destination.is_dir():
        names = {path: posixpath.basename(path)}
    else:
        destination, names = destination.parent, {path: destination.name}
    if destination.exists() and not destination.is_dir():
        raise BadInput(f"{destination} is not a folder.")

    target, stored = Target(destination), {names[e["path"]]: e for e in found if e["path"] in names}
    left_out = [
        name
        for name, e in stored.items()
        if e["kind"] == "other" or ("link" in e and not target.keeps(name, e["link"]))
    ]
    # Target tells versions of a partial file apart by `sha256`, for which any version mark will do.
    entries: list[Entry] = [
        e | {"path": name, "sha256": e.get("version")}
        for name, e in stored.items()
        if e["kind"] != "folder" and name not in left_out
    ]
    with target.opened():
        equal = _equal(store, [(target.root / e["path"], stored[e["path"]]) for e in entries if is_inside(e["path"])])
        wanted = target.to_fetch(entries, force, lambda entry: stored[entry["path"]]["path"] in equal)
        _fetch(
            store, target, [(entry, stored[entry["path"]]) for entry in wanted if "link" not in entry], force, reporter
        )
        for link in (entry for entry in wanted if "link" in entry):
            target.land(link, force)
        for name in (name for name, entry in stored.items() if entry["kind"] == "folder"):
            target.make_folder(name)
    return _summary(wanted, len(equal), left_out, reporter)


def _fetch(store: Store, target: Target, files: list[tuple[Entry, Entry]], force: bool, reporter: Reporter) -> None:
    offsets = [partial.stat().st_size if (partial := target.partial(entry)).exists() else 0 for entry, _ in files]
    reporter.begin("Copying", sum(entry["size"] for entry, _ in files) - sum(offsets))
    stream = store.get([(stored, offset) for (_, stored), offset in zip(files, offsets, strict=True)])
    for entry, stored in files:
        target.partial(entry).parent.mkdir(exist_ok=True)
        try:
            with target.partial(entry).open("ab") as file:
                while data := next(stream):
                    reporter.advance(file.write(data))
                if file.tell() != entry["size"]:
                    raise Changed
        except Changed:
            target.discard(entry)
            raise TpiError(f"{stored['path']} changed during the copy, and was not fetched. Copy again.") from None
        target.land(entry, force)
