"""Who is using a mount on this node."""

import contextlib
import os
import pwd
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tpi.node.storage import bucket_uploads

UPLOADS = "files that are still being uploaded"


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
    parts = []
    with contextlib.suppress(OSError):
        for link in (process / "cwd", process / "exe", *(process / "fd").iterdir()):
            with contextlib.suppress(OSError):
                parts.append(os.fsencode(os.readlink(link)))
    for name in ("maps", "cmdline", "environ"):
        with contextlib.suppress(OSError):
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


def find(mounts: list[dict[str, Any]]) -> dict[str, list[str]]:
    """For each mount's id, its users."""
    users: dict[str, dict[str, None]] = {mount["id"]: {} for mount in mounts}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if b"/tpi-mount-" in (process / "cgroup").read_bytes():  # What serves the mount does not use it.
                continue
            with _as_its_owner(process):
                mentions = _mentions(process)
            for mount in mounts:
                if re.search(re.escape(mount["path"].encode()) + rb"(?![\w-])", mentions):
                    users[mount["id"]][_describe(process, mentions)] = None
    for mount in mounts:
        if any(bucket_uploads.Mount.of(mount).unsent()):
            users[mount["id"]][UPLOADS] = None
    return {storage: list(found) for storage, found in users.items()}
