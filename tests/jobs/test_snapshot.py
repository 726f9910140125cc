import hashlib
import io
import json
import os

import pytest

from tests.support.client import write_files
from tpi.jobs import snapshot
from tpi.jobs.credential_files import CredentialCollector
from tpi.jobs.walk import Walk


@pytest.fixture
def scan(tmp_path):
    def scan():
        manifest, read = io.BytesIO(), []
        snapshot.write_manifest(Walk(tmp_path, []), manifest, read.append, CredentialCollector(tmp_path))
        return {entry[0]: entry[-1] for entry in map(json.loads, manifest.getvalue().splitlines())}, sum(read)

    return scan


def test_only_changed_files_are_read_again(tmp_path, scan, monkeypatch):
    monkeypatch.setattr(snapshot, "_SETTLED_NS", -(10**9))
    # As text, "a.b" sorts before "a/x"; in the walk, after it.
    write_files(tmp_path, {"a/x": "1", "a.b": "22", "gone": "4444", "z": "88888888"})
    assert scan()[1] == 15
    assert scan()[1] == 0
    (tmp_path / "gone").unlink()
    write_files(tmp_path, {"a/new": "x" * 16})
    assert scan()[1] == 16


def test_an_edit_that_keeps_size_and_time_is_seen(tmp_path, scan):
    write_files(tmp_path, {"a": "old"})
    before = (tmp_path / "a").stat()
    scan()
    write_files(tmp_path, {"a": "new"})
    os.utime(tmp_path / "a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert scan()[0] == {"a": hashlib.sha256(b"new").hexdigest()}


def test_a_damaged_index_costs_only_time(tmp_path, scan):
    write_files(tmp_path, {"a": "1"})
    snapshot.index_file(tmp_path.resolve()).write_bytes(b'["a", \xff')
    assert scan() == ({"a": hashlib.sha256(b"1").hexdigest()}, 1)
