"""From a project's folder to a job's, with no cluster between."""

import io
import json
import os
import time

import pytest

from tests.support.client import write_files
from tpi.files import walk
from tpi.formats import layout
from tpi.formats.wire import Wire
from tpi.jobs import snapshot
from tpi.jobs.credential_files import CredentialCollector
from tpi.jobs.walk import Walk
from tpi.node.jobs import outputs, upload_cache
from tpi.node.jobs.records import Record

HOUR = 3600 * 10**9


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "UPLOADS", tmp_path / "uploads")
    made = write_files(tmp_path / "project", {"main.c": "1", "build/train": "2", "odd]\n": "3"})
    (made / "latest").symlink_to("build")
    return made


def pushed(project, with_times=True):
    """The record of a job that has checked the project out."""
    manifest, stream, cache = io.BytesIO(), io.BytesIO(), upload_cache.Cache("ada")
    mtimes = snapshot.write_manifest(Walk(project, []), manifest, lambda _: None, CredentialCollector(project))
    first, *others = manifest.getvalue().splitlines(keepends=True)
    wire, record = Wire(stream, stream), Record(project.with_name("job"))
    for message in ({"mtimes": mtimes} if with_times else {}, first), ({}, b"".join(others)), ({},):
        wire.send(*message)
    stream.seek(0)
    record.folder.mkdir()
    upload_cache.receive_manifest(wire, record.manifest)
    for path, _, digest in upload_cache.contents(record.manifest):
        write_files(cache.folder, {f"{digest[:2]}/{digest}": (project / path).read_bytes()})
    cache.check_out(record.manifest, record.work)
    return record


def times(folder):
    return {path: entry.stat(follow_symlinks=False).st_mtime_ns for path, entry in walk(folder)}


def set_times(folder, mtimes):
    for path, mtime in mtimes.items():
        os.utime(folder / path, ns=(0, mtime), follow_symlinks=False)


def test_files_folders_and_links_keep_their_times(project):
    set_times(project, given := {"main.c": 0, "build/train": HOUR + 1, "odd]\n": 3, "build": 4, "latest": 5})
    record = pushed(project)
    assert times(record.work) == given
    assert [entry.get("mtime_ns") for entry in outputs.snapshot_listing(record, [])["entries"]] == [
        HOUR + 1,
        None,
        0,
        3,
    ]


def test_times_from_a_clock_that_is_ahead_keep_their_order_and_are_past(project):
    now = time.time_ns()
    set_times(project, {"main.c": now + HOUR + 1, "build/train": now + HOUR, "odd]\n": now + 10**6 * HOUR, "build": 1})
    found = times(pushed(project).work)
    assert 1 == found["build"] < now < found["build/train"] < found["main.c"] < found["odd]\n"] < time.time_ns()


def test_a_manifest_with_no_times_still_runs_and_lists(project):
    before, record = time.time_ns(), pushed(project, with_times=False)
    assert json.loads(record.manifest.read_text().splitlines()[0]) == ["build", "d"]
    assert min(times(record.work).values()) >= before
    assert [entry.get("size") for entry in outputs.snapshot_listing(record, [])["entries"]] == [1, None, 1, 1]
