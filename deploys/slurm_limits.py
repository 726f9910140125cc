"""Each user's limits, enforced by Slurm's controller on plain Slurm jobs as on tpi's.

Slurm's own limits need its accounting database. Here a user's GPUs are as many licenses, which a job takes.
The rules are in `files/slurm/job_submit.lua.j2`.
"""

import math

from tpi.formats.descriptor import Descriptor, Limits
from tpi.node.slurm import priorities
from tpi.spec.names import uid_of


def _by_uid(cluster: Descriptor) -> dict[int, Limits]:
    limits = cluster.scheduling.get("limits", {})
    return {_uid(cluster, name): limits[name] for name in sorted(limits)}


def _uid(cluster: Descriptor, user: str) -> int:
    return cluster.users[user]["uid"] if user in cluster.users else uid_of(user)


def settings(cluster: Descriptor) -> dict[str, str]:
    """What slurm.conf needs for the limits."""
    limits, found = _by_uid(cluster), {}
    if limits:
        found["JobSubmitPlugins"] = "lua"
    if licenses := [f"gpus{uid}:{limit['gpus']}" for uid, limit in limits.items() if limit.get("gpus")]:
        found["Licenses"] = ",".join(licenses)
    return found


def for_plugin(cluster: Descriptor) -> dict[int, dict[str, int | str]]:
    """The table `limits` of job_submit.lua, by UID."""
    table = {}
    for uid, limit in _by_uid(cluster).items():
        fields: dict[str, int | str] = {}
        if "gpus" in limit:
            fields |= {"gpus": limit["gpus"], "license": f"gpus{uid}"}
        if "priority" in limit:
            fields |= {"priority": limit["priority"], "partition": priorities.partition(limit["priority"], False)}
        if "time" in limit:
            fields |= {"minutes": math.ceil(limit["time"] / 60), "minutes_to_save": priorities.minutes(limit["time"])}
        table[uid] = fields
    return table
