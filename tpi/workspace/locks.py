"""Pulumi's locks in a folder or a bucket. They never expire by themselves."""

import contextlib
import datetime
import getpass
import json
import os
import socket
import uuid
from collections.abc import Iterator
from pathlib import Path

from tpi.errors import TpiError
from tpi.workspace import backend, backend_files
from tpi.workspace.backend_files import Store
from tpi.workspace.folder import Workspace


def is_held(store: Store, project: str, stack: str) -> bool:
    return not all(_is_stale(store.read(lock)) for lock in _locks(store, project, stack))


def clear_stale(workspace: Workspace, url: str, stack: str) -> None:
    """Remove those whose process on this machine has gone."""
    if store := backend_files.of(workspace, url):
        for lock in _locks(store, backend.project(workspace)["name"], stack):
            if _is_stale(store.read(lock)):
                store.remove(lock)


@contextlib.contextmanager
def held(workspace: Workspace, url: str, stack: str) -> Iterator[None]:
    """Keep every update off a stack, in the way that the engine does. Not in a backend that only it can open."""
    if not (store := backend_files.of(workspace, url)):
        yield
        return
    clear_stale(workspace, url, stack)
    project, now = backend.project(workspace)["name"], datetime.datetime.now(datetime.UTC).isoformat()
    holder = {"pid": os.getpid(), "username": getpass.getuser(), "hostname": socket.gethostname(), "timestamp": now}
    store.write(own := f"{_folder(project, stack)}/{uuid.uuid4()}.json", json.dumps(holder).encode())
    try:
        if _locks(store, project, stack) != [own]:
            raise TpiError(f"An update of '{stack}' is running in {backend.place(url)}. Try again when it has ended.")
        yield
    finally:
        store.remove(own)


def _folder(project: str, stack: str) -> str:
    return f"locks/organization/{project}/{stack}"


def _locks(store: Store, project: str, stack: str) -> list[str]:
    folder = _folder(project, stack)
    return [f"{folder}/{name}" for name in store.names(folder) if name.endswith(".json")]


def _is_stale(lock: bytes | None) -> bool:
    if lock is None:
        return True
    try:
        holder = json.loads(lock)
        if holder["hostname"] == socket.gethostname():
            os.kill(holder["pid"], 0)
            # In a container with no init, a process that was killed stays in the table.
            state = Path(f"/proc/{holder['pid']}/stat")
            return state.exists() and state.read_bytes().rpartition(b")")[2].split()[0] == b"Z"
    except (ProcessLookupError, FileNotFoundError):
        return True
    except (PermissionError, ValueError):
        pass
    return False
