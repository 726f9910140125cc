"""Looking after a user's folders on a node's disk, so that no job has to. The node daemon runs this as the user."""

import contextlib
import logging
import os
import shutil
import time
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import locked, remove_tree
from tpi.node.environments import pythons, store
from tpi.node.environments.store import Saved
from tpi.node.hardware import local_disk

log = logging.getLogger(__name__)

KEEP_FOR = local_disk.KEEP_UNUSED_FOR
_SPARES_FOR = 86_400  # An environment that has not been used for so long has no ready copies.
_BUSY_FOR = 600  # One that was used so recently keeps all its copies, as for a sweep, and is never over the limit.
_SPARES = 2
_SHARE_OF_DISK = 0.25


def attend(keep_for: float = KEEP_FOR) -> None:
    """Remove what has ended or been unused for so many seconds, and get copies ready for the next jobs."""
    os.nice(19)
    folder = local_disk.environments()
    with locked(folder / "lock"):
        (folder / local_disk.WANTED).unlink(missing_ok=True)
        if not store.has_room(0):  # Otherwise it can wait: the next job may want one of the copies.
            _empty_trash()
        kept = _remove_old(folder, keep_for)
        for saved in kept:
            with contextlib.suppress(FileNotFoundError):
                _repair_copies(saved)
        _empty_trash()
        for saved in kept:
            _keep_spares(saved)
        _remove_downloads(folder / "downloads", keep_for)
        _empty_trash()
    pythons.tidy(keep_for)
    local_disk.tidy(keep_for)


def _remove_old(folder: Path, keep_for: float) -> list[Saved]:
    """Gives the environments that stay, the last used first."""
    shelves = list((folder / "saved").glob("*/"))
    found = sorted((saved for shelf in shelves for saved in store.on(shelf)), key=Saved.last_used, reverse=True)
    allowed, kept = shutil.disk_usage(folder).total * _SHARE_OF_DISK if store.has_room(0) else 0, []
    for saved in found:
        unused_for = time.time() - saved.last_used()
        allowed -= saved.note["size"] * (1 + len(os.listdir(saved.ready)))
        if unused_for > keep_for or (allowed < 0 and unused_for > _BUSY_FOR):
            with contextlib.suppress(BlockingIOError), locked(saved.folder / "lock", wait=False):
                local_disk.discard(saved.folder)
        else:
            kept.append(saved)
    for shelf in shelves:
        if time.time() - shelf.stat().st_mtime > KEEP_FOR and not store.on(shelf):
            with contextlib.suppress(BlockingIOError), locked(shelf / "lock", wait=False):
                local_disk.discard(shelf)
    return kept


def _remove_downloads(folder: Path, keep_for: float) -> None:
    """uv's and conda's caches only grow, so they begin anew from time to time, while the user has no job here."""
    since = folder / "since"
    if not since.exists():
        with contextlib.suppress(FileNotFoundError):
            since.touch()
    elif (time.time() - since.stat().st_mtime > keep_for or not store.has_room(0)) and not local_disk.has_jobs():
        local_disk.discard(folder)


def _repair_copies(saved: Saved) -> None:
    while os.listdir(saved.used):
        if saved.repair_one(draft := local_disk.place_in_trash()):
            draft.rename(saved.ready / draft.name)


def _keep_spares(saved: Saved) -> None:
    unused_for, ready = time.time() - saved.last_used(), list(saved.ready.iterdir())
    if unused_for > _BUSY_FOR or not store.has_room(0):
        for copy in ready[_SPARES if unused_for < _SPARES_FOR and store.has_room(0) else 0 :]:
            with contextlib.suppress(FileNotFoundError):  # A job has just taken it.
                local_disk.discard(copy)
    elif not ready and not os.listdir(saved.used) and store.has_room(saved.note["size"]):
        try:
            saved.copy(draft := local_disk.place_in_trash())
            draft.rename(saved.ready / draft.name)
        except TpiError as error:
            log.warning("No spare copy of an environment was made: %s", error)


def _empty_trash() -> None:
    for folder in local_disk.place_in_trash().parent.iterdir():
        try:
            remove_tree(folder)
        except OSError as error:  # A job has left something of root's in it.
            log.warning("%s stays: %s", folder, error)
