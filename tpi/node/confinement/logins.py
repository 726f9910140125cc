"""Keeping the GPUs from all that a user runs outside Slurm. systemd does it, for the slice of that user's logins.

Even a free GPU is denied: a process that had opened one would keep it when a job was given it.
"""

import logging
import re
import subprocess
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import locked, read_or_empty, write_json
from tpi.formats import parsing
from tpi.node import confinement
from tpi.node.confinement import devices
from tpi.node.system import accounts

log = logging.getLogger(__name__)

DENIED = Path("/run/tpi-logins.json")  # The UIDs whose slices have the rules, which last until the next boot.
LOCK = DENIED.with_suffix(".lock")

_MISC_MAJOR = 10


def deny_gpus() -> None:
    """Give the rules to each user who is no admin and lacks them, and take them from whoever has become one."""
    worker, report = confinement.read_settings(), confinement.read_report()
    if not worker or not report:
        return
    users = accounts.read_wanted()["users"].values() if report["gpus"] != "no" else ()
    wanted = {user["uid"] for user in users if not user["sudo"]}
    with locked(LOCK):
        denied = set(parsing.read(list[int], DENIED) or ())
        if denied == wanted:
            return
        allowed = [f"DeviceAllow={name} rwm" for name in all_devices_but(devices.gpu_files(worker))]
        for uid in wanted - denied:
            _set(uid, "DevicePolicy=closed", "DeviceAllow=", *allowed)
        for uid in denied - wanted:
            _set(uid, "DevicePolicy=auto", "DeviceAllow=")
        write_json(DENIED, sorted(wanted), durable=False)


def all_devices_but(gpus: list[Path], root: Path = Path("/")) -> list[str]:
    """systemd has only a list of what is allowed. That is each other driver, and the rest of the GPUs' own.

    A container has FUSE and the like one by one, and not their whole driver, so they are named too.
    """
    numbers = set(filter(None, map(devices.number, gpus)))
    theirs = {major for major, _ in numbers}
    listed = read_or_empty(root / "proc/devices").partition("Block devices")[0]
    drivers = set(map(int, re.findall(r"^ *(\d+) ", listed, re.M))) - theirs
    files = [
        file
        for file in sorted([*root.glob("dev/*"), *root.glob("dev/dri/*"), *root.glob("dev/net/*")])
        if (found := devices.number(file)) and found not in numbers and found[0] in (*theirs, _MISC_MAJOR)
    ]
    return ["block-*", *(f"char-{major}" for major in sorted(drivers)), *map(str, files)]


def _set(uid: int, *properties: str) -> None:
    command = ["systemctl", "set-property", "--runtime", f"user-{uid}.slice", *properties]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise TpiError(f"The GPUs cannot be kept from the logins of UID {uid}: {done.stderr.strip()}")
