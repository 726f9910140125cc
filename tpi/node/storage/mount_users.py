"""Who is using a mount on this node."""

import contextlib
import logging
import os
import pwd
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from tpi.node.storage import bucket_uploads

log = logging.getLogger(__name__)

UPLOADS = "files that are still being uploaded"  # Listed as a user of the mount.

# A process may end at any moment, or be closed even to its owner, as a setuid program is.
_GONE_OR_CLOSED = (FileNotFoundError, ProcessLookupError, PermissionError)


class MountPoint(TypedDict):
    """What `find` needs of a descriptor's mount."""

    id: str
    uuid: str
    path: str


def find(mounts: Sequence[MountPoint]) -> dict[str, list[str]]:
    """For each mount's id, its users in words."""
    users: dict[str, list[str]] = {mount["id"]: [] for mount in mounts}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            _add_process(process, mounts, users)
        except _GONE_OR_CLOSED:
            continue
        except OSError as error:
            log.warning("A process could not be looked into: %s", error)
    for mount in mounts:
        if any(bucket_uploads.Mount.for_storage(mount["id"], mount["uuid"]).unsent()):
            users[mount["id"]].append(UPLOADS)
    return {storage: list(dict.fromkeys(found)) for storage, found in users.items()}


def _add_process(process: Path, mounts: Sequence[MountPoint], users: dict[str, list[str]]) -> None:
    if b"/tpi-mount-" in (process / "cgroup").read_bytes():  # What serves the mount does not use it.
        return
    with _as_its_owner(process):
        mentions = _mentions(process)
    for mount in mounts:
        if re.search(re.escape(mount["path"].encode()) + rb"(?![\w-])", mentions):
            users[mount["id"]].append(_describe(process, mentions))


@contextlib.contextmanager
def _as_its_owner(process: Path) -> Iterator[None]:
    """In a container, root may not look into other people's processes."""
    owner, uid, gid = process.stat(), os.geteuid(), os.getegid()
    os.setegid(owner.st_gid)
    os.seteuid(owner.st_uid)
    try:
        yield
    finally:
        os.seteuid(uid)
        os.setegid(gid)


def _mentions(process: Path) -> bytes:
    """The paths that a process holds or was given. A trainer has no file open between two checkpoints."""
    try:
        links = [process / "cwd", process / "exe", *(process / "fd").iterdir()]
    except _GONE_OR_CLOSED:
        links = []
    parts = []
    for link in links:
        with contextlib.suppress(OSError):  # Also if the path is too long to show, or its mount is dead.
            parts.append(os.fsencode(os.readlink(link)))
    for name in ("maps", "cmdline", "environ"):
        with contextlib.suppress(*_GONE_OR_CLOSED):
            parts += [part for part in (process / name).read_bytes().split(b"\0") if not part.startswith(b"OLDPWD=")]
    return b"\0".join(parts)


def _describe(process: Path, mentions: bytes) -> str:
    uid = process.stat().st_uid
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        user = f"UID {uid}"
    if job := re.search(rb"\0TPI_JOB_ID=(j-\w+)", mentions):
        return f"{user} (job {job[1].decode()})"
    return f"{user} ({(process / 'comm').read_text(errors='replace').strip()}, process {process.name})"
