"""Root's side of the upkeep of jobs. Whatever touches a user's files is done as that user."""

import contextlib
import grp
import json
import os
import pwd
import re
import subprocess
import time
from typing import Any

from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node import PROTOCOL, slurm
from tpi.node.jobs import records
from tpi.node.metering import usage
from tpi.node.slurm import ledger, priorities, recovery
from tpi.node.system import people

_TIMEOUTS = {"advance": 30, "info": 30, "tidy": 3600, "tags": 60, "collect": 6 * 3600}
_FIRST = 0xFFFF0001  # Slurm counts down from one below this as jobs arrive.


def job_ended(values: list[str]) -> None:
    try:
        ledger.append(values, usage.share_of(values[0], values[-1]))
    finally:
        user, uid = (values[ledger.VARIABLES.index(name)] for name in ("USERNAME", "UID"))
        _advance(people.named(user, int(uid)))


def usage_of_all() -> usage.Reading:
    """With everyone's tags."""
    replies = (as_user(user, "tags") for user in os.listdir(layout.JOBS))
    return usage.read({job: tags for reply in replies for job, tags in reply.get("tags", {}).items()})


def for_everyone(arguments: list[str]) -> None:
    if arguments == ["advance"]:
        recovery.mend()
        _renew_leases()
        for user in os.listdir(layout.JOBS):  # Leavers too, whose last jobs may still hold secrets.
            _advance(user)
    else:
        for user in grp.getgrnam(layout.USERS_GROUP).gr_mem:
            as_user(user, "collect")


def _renew_leases() -> None:
    cluster = Descriptor.read_if_present(layout.DESCRIPTOR)
    limits = cluster.scheduling.get("limits", {}) if cluster else {}
    with contextlib.suppress(slurm.SlurmError):
        rows = slurm.call("squeue", "--noheader", "--all", "--states=RUNNING", "--format=%i|%u|%S|%e|%k", timeout=10)
        for slurm_id, user, start, end in re.findall(
            rf"^(\d+)\|(.*?)\|(\d+)\|(\d+)\|{priorities.OPEN_ENDED}$", rows, re.M
        ):
            if int(end) < time.time() + priorities.LEASE * 60 - 86_400 and "time" not in limits.get(user, {}):
                minutes = int(time.time() - int(start)) // 60 + priorities.LEASE
                with contextlib.suppress(slurm.SlurmError):  # It has just ended.
                    slurm.call("scontrol", "update", f"JobId={slurm_id}", f"TimeLimit={minutes}", timeout=10)


def _advance(user: str) -> None:
    try:
        folder = os.open(layout.JOBS / user / records.OPEN, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return
    has_work = bool(os.listdir(folder))
    os.close(folder)
    # A job that has had its turn once does not go to the back of the queue.
    for slurm_id in filter(str.isdecimal, as_user(user, "advance").get("queued", ()) if has_work else ()):
        with contextlib.suppress(slurm.SlurmError):
            slurm.call("scontrol", "update", f"JobId={slurm_id}", f"Priority={_FIRST}", timeout=5)


def as_user(user: str, verb: str, **request: Any) -> dict[str, Any]:
    with contextlib.suppress(KeyError, subprocess.TimeoutExpired, ValueError, IndexError):
        if people.has_left(user):
            uid = gid = people.uid_of(user)
            groups = [layout.USERS_GID]
        else:
            uid, gid = pwd.getpwnam(user)[2:4]
            groups = os.getgrouplist(user, gid)
        done = subprocess.run(
            [layout.COMMAND, str(PROTOCOL), verb],
            input=json.dumps(request).encode() + b"\n",
            stdout=subprocess.PIPE,
            user=uid,
            group=gid,
            extra_groups=groups,
            env=slurm.ENVIRONMENT,
            timeout=_TIMEOUTS[verb],
        )
        return dict(json.loads(done.stdout.splitlines()[-1]))
    return {}
