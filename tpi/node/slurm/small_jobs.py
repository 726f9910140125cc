"""Starting a job at once if it takes nothing that the jobs before it need.

Slurm keeps whole nodes for a waiting job, however little of them it wants, and lets another job in only if that ends
in time. So root moves such a job to the front of its priority, and excludes the nodes on which it would be in the way.
Nothing moves a job before those of a higher priority. To pass one of these it gets a minimum time, with which the
backfill scheduler starts it, and then its own time limit back.

The job's AdminComment holds what there is to put back, so a daemon that is restarted goes on.
"""

import logging
import operator
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tpi.formats.descriptor import Descriptor
from tpi.node import slurm
from tpi.node.slurm import footprints, priorities
from tpi.node.slurm.footprints import Footprint, Node, Row

log = logging.getLogger(__name__)

_PASSING, _PASSED = "tpi:passing", "tpi:passed"
_BOOST = 2 * priorities.FRONT  # The job's site factor, which adds to its priority.
_MINIMUM_TIMES = (24 * 60, 60, 15, 5, 2)  # With a longer one, a job's --signal is less likely to seem due.
_LOOK_EVERY = 2
_LEFT_TO_SLURM_FOR = 2  # Seconds. Most jobs start by themselves within them.
_DEEPEST = 2000  # Places in the queue, which is twice the largest sweep. Each takes time to look at.
_FOR_ITS_TURN = ("None", "Priority", "Resources", "Nodes required")


class Pass(NamedTuple):
    """How a job gets past the others."""

    kept_off: list[str]  # Nodes.
    minutes: int = 0  # Its minimum time, if it needs one.


class _Own(NamedTuple):
    """What a job had before it was let pass, each `-` if that has not been changed or was not set."""

    time_limit: str = "-"
    time_min: str = "-"
    excluded: str = "-"


def let_pass(cluster: Descriptor) -> float:
    """A duty of the login node's daemon."""
    began, jobs = time.thread_time(), footprints.read_jobs()
    waiting = _in_order(jobs)
    chosen = dict(choose(waiting, jobs, footprints.read_nodes(), time.time())) if len(waiting) > 1 else {}
    for job in jobs:
        if settings := changes(job, chosen.get(job["JobArrayID"])):
            slurm.update_job(job["JobArrayID"], *settings)
    is_urgent = any(each.minutes for each in chosen.values())
    return (0.5 if is_urgent else _LOOK_EVERY) + min(20 * (time.thread_time() - began), 20)


def restore_time_limits() -> None:
    """For a timer, in case the daemon is down."""
    try:
        jobs = footprints.read_jobs("--states=RUNNING,CONFIGURING,SUSPENDED")
    except slurm.SlurmError as error:
        log.warning("Cannot give jobs their time limits back: %s", error)
        return
    for job in jobs:
        if settings := changes(job, None):
            slurm.update_job(job["JobArrayID"], *settings)


def _in_order(jobs: list[Row]) -> list[Row]:
    """As they would be had none been moved."""
    by_id = {job["JobArrayID"]: job for job in jobs}
    queue = [
        slurm.Queued(
            *(job["JobArrayID"], 0, "", job["State"], "", job["Reason"], ""),
            submitted=int(job["SubmitTime"]),
            partition=job["Partition"],
            precedence=_unboosted(job),
        )
        for job in jobs
    ]
    return [by_id[job.slurm_id] for job in priorities.in_order(queue)[:_DEEPEST]]


def _unboosted(job: Row) -> int:
    """Slurm takes a job's --nice off its priority, which is at least 1."""
    priority = int(job["PriorityLong"])
    return max(1, priority - _BOOST) if priority + int(job["Nice"]) >= _BOOST else priority


def choose(waiting: list[Row], jobs: list[Row], nodes: list[Node], now: float) -> Iterator[tuple[str, Pass]]:
    """Each job that may pass those before it, by its id."""
    by_name = {node.name: node for node in nodes}
    present, ahead = (defaultdict[str, Counter[Footprint]](Counter) for _ in range(2))
    for job in (job for job in jobs if job["State"] != "PENDING"):
        size = footprints.footprint(job)
        for name in by_name.keys() & slurm.hosts(job["NodeList"]):
            present[name][size.on(by_name[name])] += 1
    for place, job in enumerate(waiting):
        size, excluded = footprints.footprint(job), set(slurm.hosts(_own_exclusions(job)))
        usable = [node for node in nodes if node.name not in excluded and footprints.may_use(job, node)]
        spare = {
            node.name
            for node in (usable if _can_pass(job, now) else ())
            if _has_room(node, size, present[node.name])
            and footprints.is_spare(node, size.on(node), present[node.name] + ahead[node.name])
        }
        is_enough = len(spare) >= footprints.node_count(job) and spare.issuperset(slurm.hosts(job["ReqNodes"]))
        if is_enough and any(ahead[name] for name in spare):
            kept_off = sorted({node.name for node in usable} - spare)
            yield job["JobArrayID"], Pass(kept_off, _minimum_time(job, waiting[:place], now))
        for node in usable:
            ahead[node.name][size.on(node)] += 1


def _has_room(node: Node, size: Footprint, present: Counter[Footprint]) -> bool:
    """Whether it could start there now. That is far quicker to tell than whether the room can be spared."""
    taken = (sum(each[index] for each in (size, *present.elements())) for index in range(len(node.amounts)))
    return node.is_in_service and all(map(operator.le, taken, node.amounts))


def _can_pass(job: Row, now: float) -> bool:
    """Not a heterogeneous job, nor one on which an admin has left a comment."""
    return (
        job["Reason"].startswith(_FOR_ITS_TURN)
        and int(job["SubmitTime"]) <= now - _LEFT_TO_SLURM_FOR
        and "+" not in job["JobArrayID"]
        and footprints.has_plain_features(job)
        and bool(_own(job) or not job["admin_comment"])
    )


def _minimum_time(job: Row, before: list[Row], now: float) -> int:
    """One that ends before any job of a higher priority is due. 0 if there is none, or its own limit does too."""
    own = priorities.priority_of(job["Partition"])
    higher = [each["StartTime"] for each in before if priorities.priority_of(each["Partition"]) > own]
    if not (starts := [int(start) for start in higher if start.isdecimal()]):
        return 0
    gap, limit = (min(starts) - now) / 60 - 1, slurm.minutes_in(job["TimeLimit"])  # Slurm plans in whole minutes.
    return 0 if limit and limit < gap else next((minutes for minutes in _MINIMUM_TIMES if minutes < gap), 0)


def is_passing(job: Row) -> bool:
    """Whether it may have a time limit that is not its own."""
    return job["admin_comment"].startswith(_PASSING)


def _own(job: Row) -> _Own | None:
    first, *rest = job["admin_comment"].split(" ")
    return _Own(*rest[:-1]) if first in (_PASSING, _PASSED) and len(rest) == len(_Own._fields) + 1 else None


def _own_exclusions(job: Row) -> str:
    return own.excluded.strip("-") if (own := _own(job)) else job["ExcNodes"]


def _own_minimum(job: Row) -> str:
    """squeue cannot show it."""
    shown = slurm.call("scontrol", "show", "job", job["JobArrayID"], timeout=10)
    return match[1] if (match := re.search(r" TimeMin=([\d:-]+)$", shown, re.M)) else "0"


def changes(job: Row, passing: Pass | None) -> list[str]:
    """The settings that a job is due to get."""
    own, excluded = _own(job), _own_exclusions(job)
    if job["State"] != "PENDING":
        if not own or job["State"] == "COMPLETING" or job["admin_comment"].startswith(_PASSED):
            return []
        # The rest can be put back only if it is requeued.
        limit = [f"TimeLimit={own.time_limit}"] if own.time_limit != "-" else []
        return [*limit, "SiteFactor=0", f"AdminComment={_PASSED} {' '.join(own)} 0"]
    restored = [f"TimeMin={own.time_min}"] if own and own.time_min != "-" else []
    if not passing:
        return [*restored, "SiteFactor=0", f"ExcNodeList={excluded}", "AdminComment="] if own else []

    kept, minimum = _Own(excluded=excluded or "-"), restored
    if passing.minutes:
        kept = kept._replace(
            time_limit=job["TimeLimit"], time_min=own.time_min if own and restored else _own_minimum(job)
        )
        minimum = [f"TimeMin={passing.minutes}"]
    comment, nodes = f"{_PASSING} {' '.join(kept)} {passing.minutes}", [*slurm.hosts(excluded), *passing.kept_off]
    if comment == job["admin_comment"] and {*nodes} == {*slurm.hosts(job["ExcNodes"])}:
        return []
    return [*minimum, f"SiteFactor={_BOOST}", f"ExcNodeList={','.join(nodes)}", f"AdminComment={comment}"]
