"""What a bucket's mount finds on the disk as it starts."""

import json

from tpi.node.storage import bucket_uploads
from tpi.node.storage.bucket_mount.rclone import Object
from tpi.node.storage.bucket_mount.spool import Spool


def write(spool, key, **options):
    (file := spool.temporary()).write_text(key)
    spool.add(file, key, 1000, **options)


def test_changes_outlast_a_restart_and_a_folder_is_forgotten_after_its_files(mount):
    write(spool := Spool(mount), "run/new")
    spool.delete("old/", 1000, None)
    spool.delete("old/file", 1000, Object(3, 4))
    again = Spool(mount)
    assert list(again.uploads) == ["run/new"]
    assert [(key, change.version) for key, change in again.deletes.items()] == [("old/file", (3, 4)), ("old/", None)]


def test_a_crash_in_the_middle_of_a_rename_deletes_nothing(mount):
    write(spool := Spool(mount), "tmp")
    spool.delete("tmp", 1000, None)
    mount.delete_note("cut short").write_text(json.dumps(["cut short", None])[:5])
    assert (list(Spool(mount).uploads), Spool(mount).deletes) == (["tmp"], {})
    assert [key for key, _ in mount.unsent()] == ["tmp"]


def test_a_file_that_was_never_sent_needs_no_delete_unless_it_replaced_one(mount):
    (spool := Spool(mount)).delete("replaced", 1000, None)
    for key in ("replaced", "temporary"):
        write(spool, key, is_new=True)
        spool.delete(key, 1000, None)
        spool.drop(key)
    assert list(spool.deletes) == ["replaced"]


def test_while_the_service_is_down_a_flush_goes_by_the_disk(mount):
    write(Spool(mount), "run/new")
    assert bucket_uploads.flush_one(mount, 0, lambda: False) == ["run/new"]
    assert bucket_uploads.flush_one(mount, (mount.spool / "run/new").stat().st_ctime + 2, lambda: False) == []
