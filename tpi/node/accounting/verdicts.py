"""Whether a cluster with other nodes or limits would have taken a job, as far as its record tells."""

import math
import re
from typing import NamedTuple

from tpi import text
from tpi.formats.accounting import GroupShape, Rules
from tpi.formats.descriptor import Limits, Scheduling
from tpi.node.accounting.past_jobs import Request
from tpi.node.slurm import groups, priorities

_NO_END = 365 * 24 * 60  # Slurm records this many minutes, or more, for a job that has no time limit.


class Verdict(NamedTuple):
    refusal: str | None = None
    stopped_after: int | None = None  # The seconds that a job would have got that named no time of its own.


def judge(request: Request, before: Rules, after: Rules) -> Verdict:
    """What the change does to such a job. One that would be refused as things are now is not its doing."""
    earlier, limits = (rules["scheduling"].get("limits", {}).get(request.user, {}) for rules in (before, after))
    refusal = _refusal(request, after, before, earlier)
    if refusal and not _refusal(request, before, before, earlier):
        return Verdict(refusal)
    if limits.get("time", math.inf) < earlier.get("time", math.inf) and not _has_own_time(request, earlier):
        return Verdict(stopped_after=limits["time"])
    return Verdict()


def team_of(request: Request, scheduling: Scheduling) -> str | None:
    """The one that it ran for, if its owner is a member, and else their usual one."""
    team = scheduling.get("teams", {}).get(request.account)
    if team and request.user in team["members"]:
        return request.account
    return scheduling.get("default_teams", {}).get(request.user)


def _refusal(request: Request, rules: Rules, before: Rules, earlier: Limits) -> str | None:
    scheduling, gpus = rules["scheduling"], _least_gpus(request)
    limits = scheduling.get("limits", {}).get(request.user, {})
    if gpus > limits.get("gpus", gpus):
        return f"over a user's limit of {text.count(limits['gpus'], 'GPU')}"
    if (team := team_of(request, scheduling)) and gpus > (most := scheduling["teams"][team].get("gpus", gpus)):
        return f"over the limit of {text.count(most, 'GPU')} of the team {team}"
    if "time" in limits and _has_own_time(request, earlier) and request.minutes > _minutes(request, limits["time"]):
        return f"over a time limit of {text.duration(limits['time'])}"
    # A job that names no priority gets one within its owner's limit.
    priority = min(map(priorities.priority_of, request.partition.split(",")))
    usual = min(priorities.DEFAULT_PRIORITY, earlier.get("priority", priorities.DEFAULT_PRIORITY))
    if priority != usual and priority > limits.get("priority", priority):
        return f"over a limit of priority {limits['priority']}"
    return _misfit(request, rules["groups"], before["groups"])


def _least_gpus(request: Request) -> int:
    """A job may get more nodes than it needs, and with --exclusive more of each node's GPUs than it names."""
    asked, got = request.asked, request.got
    return max(asked.gpus, got.gpus * asked.nodes // got.nodes if got.nodes else 0)


def _minutes(request: Request, seconds: int) -> int:
    """What Slurm is told of a time limit."""
    return priorities.minutes(seconds) if request.is_tpis else math.ceil(seconds / 60)


def _has_own_time(request: Request, earlier: Limits) -> bool:
    """Otherwise it had no limit, or that of its owner."""
    if request.minutes >= (priorities.LEASE if request.is_tpis else _NO_END):
        return False
    if "time" not in earlier:
        return True
    # One of tpi's gets the time to save only once it nears that limit.
    return request.minutes not in (priorities.whole_minutes(earlier["time"]), _minutes(request, earlier["time"]))


def _misfit(request: Request, shapes: dict[str, GroupShape], earlier: dict[str, GroupShape]) -> str | None:
    """Why no nodes could run it. One of tpi's jobs takes any one group, and Slurm spreads others over several."""
    allowed = list(shapes.values()) if request.is_tpis else _named(request, shapes, earlier)
    if not allowed:
        return "for a group or a model of GPU that goes"
    suitable = [shape for shape in allowed if _suits(request, shape)]
    if not suitable:
        return "too large for any node"
    for pool in [[shape] for shape in suitable] if request.is_tpis else [suitable]:
        nodes, gpus = sum(shape["nodes"] for shape in pool), sum(shape["nodes"] * shape["gpus"] for shape in pool)
        if request.asked.nodes <= nodes and request.asked.gpus <= gpus:
            return None
    return "for more nodes than there would be"


def _named(request: Request, shapes: dict[str, GroupShape], earlier: dict[str, GroupShape]) -> list[GroupShape]:
    """The groups that a plain job's partition, constraint and type of GPU leave it."""

    def features(name: str, shape: GroupShape) -> set[str]:
        return {groups.feature(name), (shape["gpu_model"] or "cpu").lower()}

    known = {feature for each in earlier.items() for feature in features(*each)}
    wanted = known.intersection(re.findall(r"[\w.=-]+", request.constraint.lower()))
    partitions = set(request.partition.split(","))
    return [
        shape
        for name, shape in shapes.items()
        if (name in partitions or not partitions <= earlier.keys())
        and (not wanted or wanted & features(name, shape))
        and request.asked.gpu_model in (None, (shape["gpu_model"] or "").lower())
    ]


def _suits(request: Request, shape: GroupShape) -> bool:
    """Cores and memory count only for a job without GPUs, since others mostly get a share of any node's."""
    asked = request.asked
    nodes = max(asked.nodes, 1)
    if not request.is_tpis:  # Slurm records a least of one node for a job that names only its GPUs or tasks.
        nodes = max(nodes, request.got.nodes or shape["nodes"])
    if asked.gpus:
        return asked.gpus <= shape["gpus"] * nodes
    amounts = (asked.cpus, shape["cpus"]), (asked.memory_mb, shape["memory_mb"])
    return all(has is None or needs <= has * nodes for needs, has in amounts)
