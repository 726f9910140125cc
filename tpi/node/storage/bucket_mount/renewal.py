"""Starting a bucket's mount after an update. One that is in use goes on as it is, until a moment when it is not."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator

from tpi.files import read_or_empty
from tpi.formats import layout
from tpi.formats.buckets import ClusterBucket
from tpi.node import PROTOCOL
from tpi.node.storage import bucket_settings, bucket_uploads, mount_users
from tpi.node.storage.bucket_uploads import Mount

log = logging.getLogger(__name__)

_HELD_FOR = 6  # Seconds for which slurmd is paused. Slurm's controller waits ten seconds for a node's answer.


def _service(bucket: ClusterBucket) -> str:
    return f"tpi-mount-object-{bucket['id']}"


def _mount(bucket: ClusterBucket) -> Mount:
    return Mount.for_storage(bucket["id"], bucket["uuid"])


def _main_pid(service: str) -> int:
    return int(subprocess.check_output(["systemctl", "show", "--value", "--property=MainPID", service]))


def _is_served(bucket: ClusterBucket) -> bool:
    """Whether it is mounted as it should be: not in the other mode, nor as another bucket that had its id."""
    mode = "ro" if bucket["read_only"] else "rw"
    mounted = (line.split() for line in read_or_empty("/proc/self/mounts").splitlines())
    is_mounted = any(fields[1] == str(_mount(bucket).path) and fields[3].startswith(mode) for fields in mounted)
    return is_mounted and bucket["uuid"] in read_or_empty(f"/proc/{_main_pid(_service(bucket))}/cmdline")


def _is_in_use(bucket: ClusterBucket) -> bool:
    """Whether a restart would disturb anyone. Any job counts, since one may have the path in its code.

    What rclone's mount left unsent does not count, since the new service takes it over.
    """
    steps = subprocess.run(["pgrep", "--list-full", "--exact", "slurmstepd"], capture_output=True, text=True).stdout
    mount = _mount(bucket)
    if any("infinity" not in step for step in steps.splitlines()) or any(mount.spooled()):
        return True
    users = mount_users.find([{"id": bucket["id"], "uuid": bucket["uuid"], "path": str(mount.path)}])[bucket["id"]]
    return any(user != mount_users.UPLOADS for user in users)


@contextlib.contextmanager
def _no_job_starts() -> Iterator[None]:
    """Pause slurmd, since a job that started now would find the bucket missing."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    slurmd = _main_pid("slurmd")
    try:
        if slurmd:
            os.kill(slurmd, signal.SIGSTOP)
        yield
    finally:
        if slurmd:
            os.kill(slurmd, signal.SIGCONT)


def _renew_if_free(bucket: ClusterBucket) -> bool:
    restart = ["systemctl", "restart", _service(bucket)]
    if not _is_served(bucket):
        subprocess.run(restart, check=True)
        return True
    if _is_in_use(bucket):
        return False
    with _no_job_starts():
        if _is_in_use(bucket):
            return False
        deadline = time.monotonic() + _HELD_FOR
        try:
            subprocess.run(restart, check=True, timeout=_HELD_FOR)
        except subprocess.TimeoutExpired:
            log.warning("%s is slow to restart, and jobs may start before it has.", _service(bucket))
            return True
        while not _is_served(bucket) and time.monotonic() < deadline:
            time.sleep(0.1)
    return True


def main(uuid: str, when_free: str = "") -> None:
    """Restart a bucket's mount now, or else leave a service that runs this with `when_free` and waits."""
    waiter = f"tpi-renew-{uuid}"
    if not when_free:
        subprocess.run(["systemctl", "stop", waiter], stderr=subprocess.DEVNULL)
    while (bucket := bucket_uploads.find_bucket(uuid)) and not _renew_if_free(bucket):
        if not when_free:
            later = [layout.COMMAND, str(PROTOCOL), "renew-mount", uuid, "when-free"]
            subprocess.run(["systemd-run", "--quiet", "--collect", f"--unit={waiter}", *later], check=True)
            return
        time.sleep(0.5)
    (bucket_settings.KEYED_MOUNTS / uuid).unlink(missing_ok=True)
