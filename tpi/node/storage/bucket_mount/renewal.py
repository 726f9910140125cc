"""Starting a bucket's mount after an update. One that is in use goes on as it is, until a moment when it is not."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

from tpi.files import read_or_nothing
from tpi.formats import layout
from tpi.node import PROTOCOL
from tpi.node.storage import bucket_settings, bucket_uploads, mount_users
from tpi.node.storage.bucket_uploads import Mount

_HELD_FOR = 6  # Slurm's controller waits ten seconds for a node's answer.


def _service(bucket: dict[str, Any]) -> str:
    return f"tpi-mount-object-{bucket['id']}"


def _process_of(service: str) -> int:
    return int(subprocess.check_output(["systemctl", "show", "--value", "--property=MainPID", service]))


def _is_served(bucket: dict[str, Any]) -> bool:
    """Not if it was mounted in the other mode until now, or another bucket had its id."""
    mode = "ro" if bucket["read_only"] else "rw"
    mounted = (line.split() for line in read_or_nothing("/proc/self/mounts").splitlines())
    is_mounted = any(fields[1] == str(Mount.of(bucket).path) and fields[3].startswith(mode) for fields in mounted)
    return is_mounted and bucket["uuid"] in read_or_nothing(f"/proc/{_process_of(_service(bucket))}/cmdline")


def _is_in_use(bucket: dict[str, Any]) -> bool:
    """Any job counts, since one may have the path in its code. What rclone's mount left unsent is taken over."""
    steps = subprocess.run(["pgrep", "--list-full", "--exact", "slurmstepd"], capture_output=True, text=True).stdout
    mount = Mount.of(bucket)
    if any("infinity" not in step for step in steps.splitlines()) or any(mount.spooled()):
        return True
    return bool(set(mount_users.find([bucket | {"path": str(mount.path)}])[bucket["id"]]) - {mount_users.UPLOADS})


@contextlib.contextmanager
def _no_job_starts() -> Iterator[None]:
    """It would find the bucket missing."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    slurmd = _process_of("slurmd")
    try:
        if slurmd:
            os.kill(slurmd, signal.SIGSTOP)
        yield
    finally:
        if slurmd:
            os.kill(slurmd, signal.SIGCONT)


def _renew_if_free(bucket: dict[str, Any]) -> bool:
    restart = ["systemctl", "restart", _service(bucket)]
    if not _is_served(bucket):
        subprocess.run(restart, check=True)
        return True
    if _is_in_use(bucket):
        return False
    with _no_job_starts(), contextlib.suppress(subprocess.TimeoutExpired):
        if _is_in_use(bucket):
            return False
        deadline = time.monotonic() + _HELD_FOR
        subprocess.run(restart, check=True, timeout=_HELD_FOR)
        while not _is_served(bucket) and time.monotonic() < deadline:
            time.sleep(0.1)
    return True


def main(uuid: str, when_free: str = "") -> None:
    waiter = f"tpi-renew-{uuid}"
    if not when_free:
        subprocess.run(["systemctl", "stop", waiter], stderr=subprocess.DEVNULL)
    while (bucket := bucket_uploads.bucket_of(uuid)) and not _renew_if_free(bucket):
        if not when_free:
            later = [layout.COMMAND, str(PROTOCOL), "renew-mount", uuid, "when-free"]
            subprocess.run(["systemd-run", "--quiet", "--collect", f"--unit={waiter}", *later], check=True)
            return
        time.sleep(0.5)
    (bucket_settings.KEYED_MOUNTS / uuid).unlink(missing_ok=True)
