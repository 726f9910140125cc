"""Keeping the GPUs from all that a user runs outside Slurm. systemd does it, for the slice of that user's logins.

Even a free GPU is denied: a process that had opened one would keep it when a job was given it.
"""

import logging
import pwd
import re
import subprocess
from collections import defaultdict
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import locked, read_or_empty, write_json
from tpi.formats import parsing
from tpi.node import confinement
from tpi.node.confinement import devices
from tpi.node.system import accounts, machine_env, processes

log = logging.getLogger(__name__)

DENIED = Path("/run/tpi-logins.json")  # The UIDs whose slices have the rules, which last until the next boot.
LOCK = DENIED.with_suffix(".lock")

_MISC_MAJOR = 10
_RETRY_AFTER = 10


def _wanted() -> dict[int, str]:
    """The users who are no admins, by UID, if this node can keep the GPUs from them."""
    report = confinement.read_report()
    users = accounts.read_wanted()["users"] if report and report["gpus"] != "no" else {}
    return {user["uid"]: name for name, user in users.items() if not user["sudo"]}


def _denied() -> set[int]:
    return set(parsing.read(list[int], DENIED) or ())


def waiting() -> list[str]:
    """The users whose logins have yet to lose the GPUs."""
    denied = _denied()
    return sorted(name for uid, name in _wanted().items() if uid not in denied)


def deny_gpus() -> float | None:
    """Give the rules to each user who is no admin and lacks them, and take them from whoever has become one.

    That waits while a process from before the worker was confined has a GPU open, as the ranks have that a job started
    over SSH. Gives the seconds until it is then worth another try.
    """
    if not (worker := confinement.read_settings()) or not confinement.read_report():
        return None
    wanted, gpus = set(_wanted()), devices.gpu_files(worker)
    with locked(LOCK):
        if (denied := _denied()) == wanted:
            return None
        busy = {uid for uid, pids in _earlier_logins().items() if uid in wanted - denied and has_open(uid, pids, gpus)}
        allowed = [f"DeviceAllow={name} rwm" for name in all_devices_but(gpus)]
        for uid in wanted - denied - busy:
            _set(uid, "DevicePolicy=closed", "DeviceAllow=", *allowed)
        for uid in denied - wanted:
            _set(uid, "DevicePolicy=auto", "DeviceAllow=")
        write_json(DENIED, sorted(wanted - busy), durable=False)
    return _RETRY_AFTER if busy else None


def _earlier_logins() -> dict[int, list[int]]:
    """The processes in each UID's slice that began before an update told the worker to confine."""
    found, confined = defaultdict(list), confinement.SETTINGS.stat().st_mtime
    for process in Path("/proc").glob("[0-9]*"):
        in_slice = re.search(r"/user\.slice/user-(\d+)\.slice/", read_or_empty(process / "cgroup"))
        if in_slice and processes.started(pid := int(process.name)) < confined:
            found[int(in_slice[1])].append(pid)
    return found


def has_open(uid: int, pids: list[int], files: list[Path]) -> bool:
    """This looks as the user, since in a container root cannot read another's links in /proc."""
    try:
        gid = pwd.getpwuid(uid).pw_gid
    except KeyError:
        return False
    command = ["find", *(f"/proc/{pid}/fd" for pid in pids), "-maxdepth", "1", "-printf", r"%l\0"]
    links = subprocess.run(command, user=uid, group=gid, env=machine_env.FIXED, cwd="/", capture_output=True).stdout
    return not {bytes(file.resolve()) for file in files}.isdisjoint(links.split(b"\0"))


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
