"""The process that serves one bucket's mount."""

import logging
import os
import resource
import shutil
import signal
import threading
import time
from pathlib import Path
from typing import TypedDict

from tpi.errors import TpiError
from tpi.files import sync
from tpi.formats import layout, parsing
from tpi.node.storage import bucket_settings, bucket_uploads, unsent_notes
from tpi.node.storage.bucket_mount import fuse
from tpi.node.storage.bucket_mount.operations import Operations
from tpi.node.storage.bucket_mount.rclone import Rclone
from tpi.node.storage.bucket_mount.spool import Spool
from tpi.node.storage.bucket_mount.tree import Tree
from tpi.node.storage.bucket_mount.uploader import Uploader
from tpi.node.storage.bucket_uploads import Mount

log = logging.getLogger(__name__)


class _Range(TypedDict):
    Size: int


class _RcloneRanges(TypedDict):
    """Which parts of a file `rclone mount` has in its cache, as its note of that file says."""

    Rs: list[_Range] | None


def main(uuid: str, node: str, ephemeral: str = "") -> None:
    """`tpi-node mount-bucket`. A third argument says that the node's disk is lost when it stops."""
    if not (bucket := bucket_uploads.find_bucket(uuid)):
        raise TpiError(f"No bucket of {layout.BUCKETS} has the UUID {uuid}.")
    remote, config = f"{bucket['id']}:{bucket['bucket']}", bucket_settings.MOUNT_CONFIGS / bucket["id"]
    parking = layout.PARKED / node / uuid if ephemeral else None
    serve(Mount.for_storage(bucket["id"], uuid), remote, config, parking)
    try:
        unsent_notes.write(node)
    except OSError as error:
        log.warning("The note of this node's unsent files could not be renewed: %s", error)
    os._exit(0)  # Python would wait for the threads that copy a folder.


def serve(mount: Mount, remote: str, config: Path, parking: Path | None = None) -> None:
    """Mount the bucket, and serve it until SIGTERM or until it is unmounted.

    An ephemeral node's disk goes with it, so what is unsent then waits in `parking` for the next start.
    """
    os.umask(0o022)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    if parking and parking.exists():
        _copy_spool(parking, mount.cache)
        shutil.rmtree(parking)
    _take_over_from_rclone(mount)
    tree = Tree(Rclone(remote, config), Spool(mount))
    uploader = Uploader(tree)
    session = fuse.Session(mount.path, Operations(tree, uploader).handlers)
    signal.signal(signal.SIGTERM, lambda *_: session.ended.set())
    uploader.start()
    threading.Thread(target=_maintain_listings, args=(tree,), daemon=True).start()
    while not session.ended.wait(1):
        pass
    tree.lock.acquire()  # For good, so that nothing changes any more.
    if parking and any(mount.unsent()):
        _park(tree, mount, parking)
    tree.rclone.stop()


def _park(tree: Tree, mount: Mount, parking: Path) -> None:
    """Save what is unsent in `parking`. If that fails, go on uploading it instead."""
    try:
        _copy_spool(mount.cache, parking)
    except OSError as error:
        log.error("What is unsent cannot be parked, so uploading goes on while this node does: %.300s", error)
        while any(mount.unsent()):
            tree.lock.wait(0.2)
        shutil.rmtree(parking, ignore_errors=True)


def _maintain_listings(tree: Tree) -> None:
    try:
        tree.listings.fresh("")  # So that a job can begin to write during an outage.
    except OSError as error:
        log.warning("The bucket could not be listed: %s", error)
    while True:
        time.sleep(60)
        tree.listings.trim()


def _copy_spool(source: Path, target: Path) -> None:
    """Copy the unsent files and the notes of deletes. A file that is cut short never gets its name."""

    def copy(file: str, name: str) -> None:
        partial = target / "partial"
        shutil.copy2(file, partial)
        sync(partial)
        partial.replace(name)

    for part in ("unsent", "deleted"):
        if (source / part).exists():
            shutil.copytree(source / part, target / part, copy_function=copy, dirs_exist_ok=True)


def _take_over_from_rclone(mount: Mount) -> None:
    """Move to the spool what the `rclone mount` of an earlier release has left unsent."""
    for key, file in list(mount.left_by_rclone()):
        try:
            _take_over(mount, key, file)
        except OSError as error:
            log.error("%s, which an earlier mount left unsent, stays in %s: %s", key, file, error)
    if not any(mount.left_by_rclone()):
        for folder in ("vfsMeta", "vfs"):
            shutil.rmtree(mount.cache / folder, ignore_errors=True)


def _take_over(mount: Mount, key: str, file: Path) -> None:
    note = mount.cache / "vfsMeta" / file.relative_to(mount.cache / "vfs")
    if file.exists():
        if _bytes_present(file, note) < file.stat().st_size:
            log.error("%s is not uploaded, since an earlier mount left only parts of it in %s.", key, file)
            return
        (mount.spool / key).parent.mkdir(parents=True, exist_ok=True)
        file.chmod(0o644)
        file.replace(mount.spool / key)
    note.unlink()


def _bytes_present(file: Path, note: Path) -> int:
    try:
        return sum(each["Size"] for each in parsing.loads(_RcloneRanges, note.read_bytes(), note)["Rs"] or ())
    except parsing.Damaged:  # rclone ended as it rewrote the note. What it has not downloaded is a hole in the file.
        return file.stat().st_blocks * 512
