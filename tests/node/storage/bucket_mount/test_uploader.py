import os
import time

import pytest

from tpi.node.storage.bucket_mount.handles import Handle
from tpi.node.storage.bucket_mount.spool import Spool
from tpi.node.storage.bucket_mount.tree import Tree
from tpi.node.storage.bucket_mount.uploader import Uploader


def test_a_file_that_is_opened_as_its_late_upload_gives_way_still_takes_writes(tree, uploader, send_all):
    inode = tree.create(tree.root, "log", 1000)
    tree.spool.uploads["log"].last -= 3600
    tree.rclone.put("log", b"another node's", time.time() - 60)
    task = uploader._next()
    handle = Handle(tree, inode, os.O_WRONLY, 1000)
    task.run()
    assert tree.rclone.contents == {"log": b"another node's"}

    handle.write(0, memoryview(b"latest"))
    handle.close()
    send_all()
    assert tree.rclone.contents == {"log": b"latest"}


def test_a_report_that_has_nothing_left_says_when_the_last_change_arrived(tree, uploader, send_all):
    """A flush goes by that time to wait until other nodes see the change."""
    for change in (tree.create, tree.unlink):
        began = time.time()
        change(tree.root, "file", 1000)
        send_all()
        report = uploader.report(1000, began, time.time())
        assert (report["left"], report["finished"] >= began) == ([], True)


def bucket_as_old_goes(tree, uploader):
    """Send changes until the key `old` has been deleted, and give what the bucket has at that moment."""
    while "old" in tree.rclone.contents:
        uploader._next().run()
    return tree.rclone.contents


def test_a_delete_waits_for_a_rewrite_that_was_made_during_an_upload(tree, uploader, overwrite):
    tree.rclone.put("old", b"old", 1)
    inode = tree.create(tree.root, "new", 1000)
    task = uploader._next()
    overwrite(inode, b"whole")
    tree.unlink(tree.root, "old", 1000)
    task.run()
    assert bucket_as_old_goes(tree, uploader) == {"new": b"whole"}


def test_a_delete_waits_for_an_upload_whose_file_has_been_opened_again(tree, uploader):
    inode = tree.create(tree.root, "new", 1000)
    tree.unlink(tree.root, "old", 1000)
    uploader._await_task()
    handle = Handle(tree, inode, os.O_WRONLY, 1000)
    assert uploader._next() is None
    handle.close()


def test_a_delete_waits_for_an_upload_that_is_renamed_after_it(tree, uploader, overwrite):
    tree.rclone.put("old", b"old", 1)
    overwrite(tree.create(tree.root, "tmp", 1000), b"whole")
    tree.unlink(tree.root, "old", 1000)
    tree.rename(tree.root, "tmp", tree.root, "new", 1000)
    assert bucket_as_old_goes(tree, uploader) == {"new": b"whole"}


def test_a_delete_waits_for_an_upload_that_a_rename_replaces(tree, uploader, overwrite):
    tree.rclone.put("old", b"old", 1)
    overwrite(tree.create(tree.root, "new", 1000), b"step 1")
    tree.unlink(tree.root, "old", 1000)
    overwrite(tree.create(tree.root, "tmp", 1000), b"step 2")
    tree.rename(tree.root, "tmp", tree.root, "new", 1000)
    assert bucket_as_old_goes(tree, uploader) == {"new": b"step 2"}


@pytest.mark.parametrize("by_rename", [False, True])
def test_a_file_that_changes_during_every_upload_does_not_hold_a_delete_back_for_ever(
    tree, uploader, overwrite, send_all, by_rename
):
    tree.rclone.put("old", b"old", 1)
    inode = tree.create(tree.root, "status", 1000)
    tree.unlink(tree.root, "old", 1000)
    for step in (b"1", b"2", b"3"):
        task = uploader._next()
        if by_rename:
            overwrite(tree.create(tree.root, "tmp", 1000), step)
            tree.rename(tree.root, "tmp", tree.root, "status", 1000)
        else:
            overwrite(inode, step)
        task.run()
    assert "old" not in tree.rclone.contents
    send_all()
    assert tree.rclone.contents == {"status": b"3"}


@pytest.mark.parametrize("inner", ["", "/shard"], ids=["file", "folder"])
@pytest.mark.parametrize(("theirs_at", "kept"), [(-60, b"ours"), (60, b"theirs")])
def test_after_a_restart_a_renamed_file_is_as_recent_as_its_rename(mount, tree, overwrite, inner, theirs_at, kept):
    if inner:
        overwrite(tree.create(tree.mkdir(tree.root, "tmp"), "shard", 1000), b"ours")
    else:
        overwrite(tree.create(tree.root, "tmp", 1000), b"ours")
    os.utime(tree.spool.path(f"tmp{inner}"), (time.time() - 3600,) * 2)
    tree.rename(tree.root, "tmp", tree.root, "last", 1000)
    tree.rclone.put(f"last{inner}", b"theirs", time.time() + theirs_at)

    restarted = Uploader(Tree(tree.rclone, Spool(mount)))
    while task := restarted._next():
        task.run()
    assert tree.rclone.contents == {f"last{inner}": kept}
