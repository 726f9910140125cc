"""A real S3 server on loopback, and a node's mount of its bucket, with no cluster around them."""

import contextlib
import functools
import os
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import processes
from tests.support.client import until
from tpi import paths
from tpi.files import write_atomic
from tpi.node.storage import s3_settings
from tpi.providers import node_image
from tpi.providers.local.machines import free_port
from tpi.remote import s3
from tpi.tools import s3_server
from tpi.tools.containers import Engine

_SERVE = """
import os, sys
from pathlib import Path
from tpi.formats import layout
from tpi.node.storage.bucket_mount import caller, service, uploader
from tpi.node.storage.bucket_uploads import Mount
home, settle = Path(sys.argv[1]), float(sys.argv[2])
caller.spans_nodes = lambda: sys.argv[3] == "True"
layout.BUCKET_PATIENCE, uploader.SETTLE, uploader.LONGEST_PAUSE = home / "patience", settle, 0.2
service.serve(Mount(home / "mnt", home / "cache"), "models:models", home / "rclone.conf", *map(Path, sys.argv[4:]))
os._exit(0)
"""


@functools.cache
def _node_programs():
    engine = Engine.default()
    name = node_image.ensure(engine)
    (folder := paths.cache() / f"test-programs-{name.rpartition(':')[2]}").mkdir(exist_ok=True)
    if not (folder / "rclone").exists():
        copy = [engine.program, *engine.runner("run"), "--rm", "--network=none", name, "cat", "/usr/bin/rclone"]
        write_atomic(folder / "rclone", processes.run(*copy).stdout, mode=0o755)
    if not (folder / "fusermount").exists():  # For this machine's release, since the nodes' needs their newer libc.
        with tempfile.TemporaryDirectory() as work:
            processes.run("sh", "-c", "apt-get download fuse3 && dpkg --extract fuse3*.deb .", cwd=work)
            program = next(Path(work).glob("**/bin/fusermount3")).read_bytes()
        for each in ("fusermount3", "fusermount"):
            write_atomic(folder / each, program, mode=0o755)
    return folder


def with_node_programs():
    """Variables with which rclone is the one that nodes have, and has none of the developer's settings."""
    return {"PATH": f"{_node_programs()}:{os.environ['PATH']}"}


class Server:
    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        (folder / "models").mkdir(parents=True)
        self.settings = {"id": "models", "bucket": "models", "region": "us-east-1"}
        self.settings |= {"endpoint": f"http://127.0.0.1:{self._port}", "access_key_id": "a", "secret_access_key": "s"}
        self.client = s3.Connection(self.settings).client

    def start(self):
        flags = ["--access=a", "--secret=s", f"--port=127.0.0.1:{self._port}", "--quiet"]
        self.process = processes.Process([s3_server.ensure(), *flags, "posix", self._folder], stdout=subprocess.DEVNULL)
        until(self._listens, pause=0.02)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0

    def stop(self):
        self.process.end()

    def put(self, key, data):
        self.client.put_object(Bucket="models", Key=key, Body=data)

    def objects(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket="models")
        keys = [found["Key"] for page in pages for found in page.get("Contents", [])]
        return {key: self.client.get_object(Bucket="models", Key=key)["Body"].read() for key in keys}


class Node:
    """`settle` is how long a closed file waits for its upload. `parking` is where a pod leaves what is unsent."""

    def __init__(self, home, server, settle=0.01, patience=60, parking=None, job_spans_nodes=False):
        self.home, self.path, self.cache = home, home / "mnt", home / "cache"
        self.path.mkdir(parents=True)
        (home / "rclone.conf").write_text(s3_settings.rclone_remote(server.settings))
        (home / "patience").write_text(str(patience))
        self.settle, self._others = settle, [job_spans_nodes, *filter(None, [parking])]

    def start(self):
        self.process = processes.Process(
            [sys.executable, "-c", _SERVE, self.home, self.settle, *self._others], env=with_node_programs()
        )
        until(lambda: f" {self.path} " in Path("/proc/self/mounts").read_text(), pause=0.02)

    def stop(self, number=signal.SIGKILL):
        """As systemd does, it sends SIGTERM to the service alone."""
        with contextlib.suppress(ProcessLookupError):
            (os.killpg if number == signal.SIGKILL else os.kill)(self.process.pid, number)
        self.process.wait(60)
        processes.run("umount", "--lazy", "--no-canonicalize", self.path, status=None)
