import errno
import os
import time

import pytest

from tpi.node.storage.bucket_mount import spool
from tpi.node.storage.bucket_mount.rclone import Unavailable


def test_a_rename_that_a_full_disk_cuts_short_deletes_nothing(tree, overwrite, send_all, monkeypatch):
    for name in ("a", "b"):
        tree.rclone.put(f"tmp/{name}", b"old", 1)
    folder = tree.lookup(tree.root, "tmp")
    for name in ("a", "b"):
        overwrite(tree.lookup(folder, name), b"new")
    write_atomic = spool.write_atomic

    def room_for_one_note(path, *arguments, **options):
        if os.listdir(path.parent):
            raise OSError(errno.ENOSPC, "No space left on device")
        write_atomic(path, *arguments, **options)

    monkeypatch.setattr(spool, "write_atomic", room_for_one_note)
    with pytest.raises(OSError, match="No space"):
        tree.rename(tree.root, "tmp", tree.root, "final", 1000)
    send_all()
    assert tree.rclone.contents == {"tmp/a": b"new", "tmp/b": b"new"}


def test_a_delete_that_a_full_disk_cannot_record_is_refused_and_changes_nothing(tree, overwrite, send_all, monkeypatch):
    """Without its note it would not outlast a restart, and to do it at once would overtake the uploads before it."""
    for name in ("stored", "rewritten"):
        tree.rclone.put(name, b"old", 1)
    overwrite(tree.lookup(tree.root, "rewritten"), b"new")
    tree.create(tree.root, "never sent", 1000)

    def no_room(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spool, "write_atomic", no_room)
    for name in ("stored", "rewritten"):
        with pytest.raises(OSError, match="No space"):
            tree.unlink(tree.root, name, 1000)
    tree.unlink(tree.root, "never sent", 1000)
    assert sorted(tree.entries("")) == ["rewritten", "stored"]
    send_all()
    assert tree.rclone.contents == {"stored": b"old", "rewritten": b"new"}


@pytest.mark.parametrize("is_version_known", [True, False])
def test_a_delete_that_makes_way_for_an_upload_spares_a_later_version(tree, is_version_known):
    for name in ("renewed", "stale"):
        tree.rclone.put(f"ckpt/{name}", b"old", 1)
    folder = tree.lookup(tree.root, "ckpt")
    for name in ("renewed", "stale"):
        if is_version_known:
            tree.lookup(folder, name)
        tree.unlink(folder, name, 1000)
    tree.rmdir(tree.root, "ckpt", 1000)
    tree.rclone.put("ckpt/renewed", b"another node's", time.time() + 60)

    def refused():
        raise Unavailable("it is a folder")

    with pytest.raises(Unavailable):
        tree.store("ckpt", refused)
    assert tree.rclone.contents == {"ckpt/renewed": b"another node's"}
