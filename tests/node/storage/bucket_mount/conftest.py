"""A mount's tree and uploader with no kernel and no threads, so that a test decides the order of everything."""

import os
import time

import pytest

from tpi.node.storage.bucket_mount import uploader as uploading
from tpi.node.storage.bucket_mount.handles import Handle
from tpi.node.storage.bucket_mount.rclone import Object
from tpi.node.storage.bucket_mount.spool import Spool
from tpi.node.storage.bucket_mount.tree import Tree
from tpi.node.storage.bucket_uploads import Mount


class FakeRclone:
    """A bucket in memory."""

    def __init__(self):
        self.contents, self._times = {}, {}

    def put(self, key, data, modified):
        self.contents[key], self._times[key] = data, int(modified)

    def patiently(self, action):
        return action()

    def stat(self, key, as_written=False):
        return Object(len(self.contents[key]), self._times[key]) if key in self.contents else None

    def entries(self, folder):
        prefix = f"{folder}/" if folder else ""
        below = {key: key.removeprefix(prefix).partition("/") for key in self.contents if key.startswith(prefix)}
        return {name + slash: None if slash else self.stat(key) for key, (name, slash, _) in below.items()}

    def upload(self, file, key):
        self.put(key, file.read_bytes(), time.time())

    def delete(self, key):
        self.contents.pop(key, None)

    def bytes_sent(self):
        return 0


@pytest.fixture
def mount(tmp_path):
    return Mount(tmp_path / "not mounted", tmp_path / "cache")


@pytest.fixture
def tree(mount):
    return Tree(FakeRclone(), Spool(mount))


@pytest.fixture
def overwrite(tree):
    def overwrite(inode, data):
        handle = Handle(tree, inode, os.O_WRONLY | os.O_TRUNC, 1000)
        handle.write(0, memoryview(data))
        handle.close()

    return overwrite


@pytest.fixture
def uploader(tree, monkeypatch):
    monkeypatch.setattr(uploading, "SETTLE", -1)
    return uploading.Uploader(tree)


@pytest.fixture
def send_all(uploader):
    def send_all():
        while task := uploader._next():
            task.run()

    return send_all
