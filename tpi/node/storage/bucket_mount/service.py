"""The process that serves one bucket's mount."""

import contextlib
import os
import resource
import shutil
import signal
import sys
import threading
import time
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import DAMAGED, read_json, sync
from tpi.formats import layout
from tpi.node.storage import bucket_settings, bucket_uploads, unsent_notes
from tpi.node.storage.bucket_mount import fuse
from tpi.node.storage.bucket_mount.operations import Operations
from tpi.node.storage.bucket_mount.rclone import Rclone
from tpi.node.storage.bucket_mount.spool import Spool
from tpi.node.storage.bucket_mount.tree import Tree
from tpi.node.storage.bucket_mount.uploader import Uploader
from tpi.node.storage.bucket_uploads import Mount


def main(uuid: str, node: str, pod: str = "") -> None:
    if not (bucket := bucket_uploads.bucket_of(uuid)):
        raise TpiError(f"No bucket of {layout.BUCKETS} has the UUID {uuid}.")
    remote, config = f"{bucket['id']}:{bucket['bucket']}", bucket_settings.FOR_MOUNTS / bucket["id"]
    serve(Mount.of(bucket), remote, config, layout.PARKED / node / uuid if pod else None)
    with contextlib.suppress(OSError):
        unsent_notes.write(node)
    os._exit(0)  # Python would wait for the threads that copy a folder.


def serve(mount: Mount, remote: str, config: Path, parking: Path | None = None) -> None:
    """Until SIGTERM, or until it is unmounted. A pod's disk goes with it, so what is unsent waits in `parking`."""
    os.umask(0o022)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    if parking and parking.exists():
        _carry(parking, mount.cache)
        shutil.rmtree(parking)
    _take_over_from_rclone(mount)
    tree = Tree(Rclone(remote, config), Spool(mount))
    uploader = Uploader(tree)
    session = fuse.Session(mount.path, Operations(tree, uploader).handlers)
    signal.signal(signal.SIGTERM, lambda *_: session.ended.set())
    uploader.start()
    threading.Thread(target=_tend_listings, args=(tree,), daemon=True).start()
    while not session.ended.wait(1):
        pass
    tree.lock.acquire()  # For good, so that nothing changes any more.
    if parking and any(mount.unsent()):
        _park(tree, mount, parking)
    tree.rclone.stop()


def _park(tree: Tree, mount: Mount, parking: Path) -> None:
    try:
        _carry(mount.cache, parking)
    except OSError as error:
        print(f"Uploading goes on for as long as this pod does: {str(error)[:300]}", file=sys.stderr, flush=True)
        while any(mount.unsent()):
            tree.lock.wait(0.2)
        shutil.rmtree(parking, ignore_errors=True)


def _tend_listings(tree: Tree) -> None:
    """The first lets a job begin to write during an outage."""
    with contextlib.suppress(OSError):
        tree.listings.fresh("")
    while True:
        time.sleep(60)
        tree.listings.trim()


def _carry(source: Path, target: Path) -> None:
    """A file that is cut short never has its name."""

    def copy(file: str, name: str) -> None:
        shutil.copy2(file, partial := target / "partial")
        sync(partial)
        partial.replace(name)

    for part in ("unsent", "deleted"):
        if (source / part).exists():
            shutil.copytree(source / part, target / part, copy_function=copy, dirs_exist_ok=True)


def _take_over_from_rclone(mount: Mount) -> None:
    """A file of which rclone has only some ranges stays where it is, since it would be uploaded with holes."""
    old = mount.cache / "vfs"
    for key, file in list(mount.left_by_rclone()):
        note = mount.cache / "vfsMeta" / file.relative_to(old)
        with contextlib.suppress(OSError):
            if file.exists():
                if _bytes_present(file, note) < file.stat().st_size:
                    continue
                (mount.spool / key).parent.mkdir(parents=True, exist_ok=True)
                file.chmod(0o644)
                file.replace(mount.spool / key)
            note.unlink()
    if not any(mount.left_by_rclone()):
        for folder in (mount.cache / "vfsMeta", old):
            shutil.rmtree(folder, ignore_errors=True)


def _bytes_present(file: Path, note: Path) -> int:
    try:
        return sum(each["Size"] for each in read_json(note)["Rs"] or ())
    except DAMAGED:  # rclone ended as it rewrote the note. What it has not downloaded is a hole in the file.
        return file.stat().st_blocks * 512
