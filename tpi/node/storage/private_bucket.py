"""A bucket that only root on the login node reaches, through rclone."""

import contextlib
import hashlib
import subprocess
import tempfile
from collections.abc import Iterator
from typing import IO, Literal

from tpi.errors import TpiError
from tpi.files import CHUNK, write_atomic
from tpi.formats import layout, parsing
from tpi.formats.buckets import ClusterBucket
from tpi.formats.descriptor import Descriptor
from tpi.node import PROTOCOL
from tpi.node.storage import s3_settings
from tpi.node.system import machine_env, stderr


class Bucket:
    """The cluster's archive, or the bucket of its backups. Making one writes rclone's settings for it."""

    def __init__(self, cluster: Descriptor, use: Literal["archive", "backup"]) -> None:
        settings = parsing.read(ClusterBucket, layout.KEYS / f"{use}.json")
        mount = cluster.archive if use == "archive" else cluster.backup
        if not settings or not mount or settings["uuid"] != mount["uuid"]:
            raise TpiError("the cluster has no keys for it")
        self.cluster_uuid, self.storage_uuid = cluster.uuid, settings["uuid"]
        self.remote = f"{settings['id']}:{settings['bucket']}"
        config, profile = layout.KEYS / f"{use}.rclone", layout.KEYS / f"{use}.aws"
        if settings.pop("access_key_id", None):  # rclone keeps asking for the key, which may change while it runs.
            del settings["secret_access_key"]
            settings |= {"process": f"{layout.COMMAND} {PROTOCOL} bucket-key {use}", "profiles": str(profile)}
            write_atomic(profile, s3_settings.aws_profile(settings, settings["id"]), mode=0o600, durable=False)
        write_atomic(config, s3_settings.rclone_remote(settings), mode=0o600, durable=False)
        own = {name: value for name, value in machine_env.variables().items() if not name.startswith("AWS_")}
        self.environment = own | machine_env.FIXED | {"RCLONE_CONFIG": str(config), "HOME": "/root"}
        self.environment["AWS_EC2_METADATA_DISABLED"] = "true"
        if settings.get("role"):  # Not the nodes' own role, of which every user has a session.
            process = f"[default]\ncredential_process = {layout.COMMAND} {PROTOCOL} controller-keys\n"
            write_atomic(profile, process, mode=0o600, durable=False)
            self.environment |= {"AWS_CONFIG_FILE": str(profile), "AWS_SDK_LOAD_CONFIG": "1"}

    @contextlib.contextmanager
    def rclone(self, verb: str, key: str, *flags: str) -> Iterator["subprocess.Popen[bytes]"]:
        """Run rclone on a key or a folder, with pipes. Raises TpiError afterwards if it has failed."""
        patience = ["--retries=1", "--low-level-retries=3", "--contimeout=15s", "--timeout=2m"]
        command = ["rclone", *verb.split(), f"{self.remote}/{key}", "--quiet", *patience, *flags]
        pipe = subprocess.PIPE
        with tempfile.TemporaryFile() as errors:
            with (
                contextlib.suppress(BrokenPipeError),  # It has ended early, and says why below.
                subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, env=self.environment) as process,
            ):
                try:
                    yield process
                except BaseException:
                    process.kill()  # Or it would finish the object with what it has.
                    raise
            if process.wait():
                raise TpiError(stderr.last_line(errors).rpartition(": ")[2] or "rclone failed")

    def keys(self, folder: str) -> set[str]:
        with self.rclone("lsf", f"{folder}/", "--recursive", "--files-only") as process:
            assert process.stdout
            return {f"{folder}/{name}" for name in process.stdout.read().decode().splitlines()}

    def put(self, key: str, source: IO[bytes], size: int = 0) -> None:
        """Upload an object, and read it back to be sure. `size` need only be large enough: S3 takes 10,000 parts."""
        sent, part = hashlib.sha256(), max(8, size // 9000 >> 20)
        with self.rclone("rcat", key, f"--s3-chunk-size={part + 1}M") as process:
            assert process.stdin
            while data := source.read(CHUNK):
                sent.update(data)
                process.stdin.write(data)
        stored = hashlib.sha256()
        with self.rclone("cat", key) as process:
            assert process.stdout
            while data := process.stdout.read(CHUNK):
                stored.update(data)
        if stored.digest() != sent.digest():
            raise TpiError("what was read back differs from what was sent")
