import os
import time

from tpi.node.storage.bucket_mount.handles import Handle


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
