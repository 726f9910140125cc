import errno
import os

import pytest

from tpi.node.storage.bucket_mount import spool
from tpi.node.storage.bucket_mount.handles import Handle


def overwrite(tree, inode, data):
    handle = Handle(tree, inode, os.O_WRONLY | os.O_TRUNC, 1000)
    handle.write(0, memoryview(data))
    handle.close()


def test_a_rename_that_a_full_disk_cuts_short_deletes_nothing(tree, send_all, monkeypatch):
    for name in ("a", "b"):
        tree.rclone.put(f"tmp/{name}", b"old", 1)
    folder = tree.lookup(tree.root, "tmp")
    for name in ("a", "b"):
        overwrite(tree, tree.lookup(folder, name), b"new")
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
