"""The far end of `tpi storage cp` and `ls` on a mounted volume.

`tpi.storage.volume_store` also sends it to machines that have no tpi, with the few modules that it imports.
"""

import contextlib
import glob
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import CHUNK, hash_file, is_inside, sync
from tpi.formats import volume_verbs
from tpi.formats.volume_verbs import (
    DigestsReply,
    DigestsRequest,
    FilePart,
    GetRequest,
    ListReply,
    ListRequest,
    PutOffsets,
    PutRequest,
    StorageEntry,
)
from tpi.formats.wire import Wire
from tpi.node.rpc import serving

PARTIAL = ".tpi-partial"


def _place(root: str, path: str) -> Path:
    if path and not is_inside(path):
        raise TpiError(f"{path!r} is not inside the storage.")
    if root != "." and not os.path.ismount(root):
        raise TpiError(f"{root} is not mounted on the cluster's login node.")
    return Path(root, path)


def version(found: os.stat_result) -> str:
    """A stamp that changes whenever the file does."""
    return f"{found.st_size}-{found.st_mtime_ns}"


def entries(root: Path, path: str, recursive: bool) -> Iterator[StorageEntry]:
    """What `path` is, and then what is in it."""
    try:
        found = os.lstat(root / path) if path else root.stat()
    except (FileNotFoundError, NotADirectoryError):
        return
    entry: StorageEntry = {"path": path, "kind": "other", "size": 0, "modified": found.st_mtime}
    if stat.S_ISREG(found.st_mode):
        executable = bool(found.st_mode & stat.S_IXUSR)
        yield {**entry, "kind": "file", "size": found.st_size, "version": version(found), "executable": executable}
    elif stat.S_ISLNK(found.st_mode):
        yield {**entry, "kind": "link", "link": os.readlink(root / path)}
    elif not stat.S_ISDIR(found.st_mode):
        yield entry
    else:
        yield {**entry, "kind": "folder"}
        for name in sorted(name for name in os.listdir(root / path) if not name.startswith(PARTIAL)):
            for inner in entries(root, os.path.join(path, name), recursive):
                yield inner
                if not recursive:
                    break


def _list(request: ListRequest) -> ListReply:
    _place(request["root"], request["path"])
    return {"entries": list(entries(Path(request["root"]), request["path"], request["recursive"]))}


def _digests(request: DigestsRequest) -> DigestsReply:
    _place(request["root"], "")
    return {"digests": [hash_file(_place(request["root"], path))[1] for path in request["paths"]]}


def _get(request: GetRequest, wire: Wire) -> None:
    """Send each file from its offset, and then the version that it has by then."""
    for path, offset in request["files"]:
        with _place(request["root"], path).open("rb", buffering=0) as file:
            file.seek(offset)
            while data := file.read(CHUNK):
                wire.send({}, data, flush=False)
            wire.send(FilePart(version=version(os.fstat(file.fileno()))), flush=False)
    wire.writer.flush()


def _partial(target: Path, source_version: str) -> Path:
    return target.with_name(f"{PARTIAL}-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-{source_version}")


def put(request: PutRequest, wire: Wire, finish: Callable[[], None] = lambda: None) -> None:
    """Reply with how much of each file an earlier try left, take the rest, and give each its name when whole."""
    plan, offsets = [], []
    for entry in request["entries"]:
        target = _place(request["root"], entry["path"])
        partial = target if entry["kind"] == "folder" else _partial(target, entry.get("version", "link"))
        plan.append((entry, target, partial))
        offsets.append(partial.stat().st_size if entry["kind"] == "file" and partial.exists() else 0)
    wire.send(PutOffsets(offsets=offsets))

    for entry, target, partial in plan:
        (target if entry["kind"] == "folder" else target.parent).mkdir(parents=True, exist_ok=True)
        if entry["kind"] == "folder":
            continue
        if entry["kind"] == "link":
            partial.unlink(missing_ok=True)
            partial.symlink_to(entry["link"])
        else:
            _receive(wire, entry, partial)
        if not request["force"] and os.path.lexists(target):
            raise TpiError(f"{entry['path']} appeared during the copy, and was left as it is. Copy again.")
        partial.replace(target)
    _tidy({_partial(target, "") for entry, target, _ in plan if entry["kind"] != "folder"})
    finish()
    wire.send({})


def _receive(wire: Wire, entry: StorageEntry, partial: Path) -> None:
    with open(
        os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o777 if entry["executable"] else 0o666), "ab"
    ) as file:
        while (part := wire.read(FilePart))[1]:
            file.write(part[1])
        file.flush()
        os.fsync(file.fileno())
        whole = part[0]["version"] == entry["version"] and file.tell() == entry["size"]
    if not whole:
        partial.unlink()
        raise TpiError(f"{entry['path']} changed during the copy, and was not stored. Copy again.")


def _tidy(prefixes: set[Path]) -> None:
    """Remove what is left of other versions of the files that have now arrived."""
    for folder in {prefix.parent for prefix in prefixes}:
        with contextlib.suppress(OSError):  # They are someone else's, say. The copy has succeeded even so.
            for name in glob.glob(f"{PARTIAL}-*", root_dir=folder):
                if folder / name[: len(PARTIAL) + 18] in prefixes:
                    (folder / name).unlink()
            sync(folder)


HANDLERS = serving.table(
    serving.answer(volume_verbs.LIST, _list),
    serving.answer(volume_verbs.DIGESTS, _digests),
    serving.converse(volume_verbs.GET, _get),
    serving.converse(volume_verbs.PUT, put),
)
