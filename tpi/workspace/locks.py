"""Pulumi's locks in a folder or a bucket. They never expire by themselves."""

import contextlib
import datetime
import getpass
import json
import logging
import os
import socket
import uuid
from collections.abc import Iterator
from pathlib import Path

from tpi.errors import TpiError
from tpi.formats import parsing, pulumi
from tpi.workspace import backend, backend_files
from tpi.workspace.backend_files import Store
from tpi.workspace.folder import Workspace

log = logging.getLogger(__name__)


def is_held(store: Store, project: str, stack: str) -> bool:
    return not all(_is_stale(store.read(lock)) for lock in _locks(store, project, stack))


def clear_stale(workspace: Workspace, url: str, stack: str) -> None:
    """Remove the locks whose process on this machine has gone."""
    if store := backend_files.open_store(workspace, url):
        for lock in _locks(store, backend.project(workspace)["name"], stack):
            if _is_stale(store.read(lock)):
                store.remove(lock)


@contextlib.contextmanager
def held(workspace: Workspace, url: str, stack: str) -> Iterator[None]:
    """Keep every update off a stack, in the way that the engine does. Not in a backend that only it can open."""
    if not (store := backend_files.open_store(workspace, url)):
        yield
        return
    clear_stale(workspace, url, stack)
    project, now = backend.project(workspace)["name"], datetime.datetime.now(datetime.UTC).isoformat()
    holder = pulumi.Lock(pid=os.getpid(), username=getpass.getuser(), hostname=socket.gethostname(), timestamp=now)
    own = f"{_folder(project, stack)}/{uuid.uuid4()}.json"
    store.write(own, json.dumps(holder).encode())
    try:
        if _locks(store, project, stack) != [own]:
            raise TpiError(
                f"An update of '{stack}' is running in {backend.display_url(url)}. Try again when it has ended."
            )
        yield
    finally:
        store.remove(own)


def _folder(project: str, stack: str) -> str:
    return f"locks/organization/{project}/{stack}"


def _locks(store: Store, project: str, stack: str) -> list[str]:
    folder = _folder(project, stack)
    return [f"{folder}/{name}" for name in store.names(folder) if name.endswith(".json")]


def _is_stale(content: bytes | None) -> bool:
    """Whether a lock has gone, or its process has. One that cannot be read counts as held."""
    if content is None:
        return True
    try:
        lock = parsing.loads(pulumi.Lock, content, "A lock of Pulumi's")
    except parsing.Damaged as error:
        log.warning("%s", error)
        return False
    return lock["hostname"] == socket.gethostname() and _has_ended(int(lock["pid"]))


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
        # In a container with no init, a process that was killed stays in the table.
        status = Path(f"/proc/{pid}/stat")
        return status.exists() and status.read_bytes().rpartition(b")")[2].split()[0] == b"Z"
    except (ProcessLookupError, FileNotFoundError):
        return True
    except PermissionError:  # It is another user's.
        return False
