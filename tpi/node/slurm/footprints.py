"""How much of one node each job in Slurm's queue takes, and where a job would take nothing that others need."""

import re
from collections import Counter
from typing import NamedTuple

from tpi.node import slurm

_ALL = 1 << 40  # Of any amount.
_MEGABYTES = {"K": 1 / 1024, "M": 1, "": 1, "G": 1 << 10, "T": 1 << 20, "P": 1 << 30}
_JOB_FIELDS = """
    JobArrayID State Partition PriorityLong SubmitTime Reason NodeList tres-alloc MinCpus tres-per-node tres-per-job
    tres-per-task cpus-per-task cpus-per-tres mem-per-tres OverSubscribe Feature ReqNodes TimeLimit StartTime
    admin_comment Name Nice
"""
_NAME_OF_TPIS = re.compile(r"j-[0-9a-z]{12}")

Row = dict[str, str]  # By the names that squeue's --Format has. What is not set is empty.


class Node(NamedTuple):
    name: str
    gpus: int
    cpus: int
    memory_mb: int
    threads: int = 1  # Of a core, which a job takes whole.
    gpu_type: str = ""
    features: frozenset[str] = frozenset()
    partitions: frozenset[str] = frozenset()
    is_in_service: bool = True

    @property
    def amounts(self) -> tuple[int, int, int]:
        """In the order of a footprint's."""
        return self.gpus, self.cpus, self.memory_mb


class Footprint(NamedTuple):
    """The most that a job takes of any one of its nodes."""

    gpus: int
    cpus: int
    memory_mb: int
    least_gpus: int  # Slurm may spread a plain job's GPUs unevenly.
    is_by_gpus: bool = False  # It has not said how many cores it wants, and so gets its GPUs' share of the node.

    def on(self, node: Node) -> "Footprint":
        gpus, cpus, memory = min(self.gpus, node.gpus), self.cpus, self.memory_mb
        if self.is_by_gpus and gpus:
            cpus, memory = max(cpus, node.cpus * gpus // node.gpus), max(memory, node.memory_mb * gpus // node.gpus)
        cpus = -(-cpus // node.threads) * node.threads
        return Footprint(gpus, min(cpus, node.cpus), min(memory, node.memory_mb), min(self.least_gpus, node.gpus))


def read_jobs(*filters: str) -> list[Row]:
    """Each task of an array has its own row."""
    jobs = slurm.rows(_JOB_FIELDS.split(), "--array", *filters)
    excluded = _excluded_nodes() if any(job["State"] == "PENDING" for job in jobs) else {}
    return [job | {"ExcNodes": excluded.get(job["JobArrayID"], "")} for job in jobs]


def _excluded_nodes() -> dict[str, str]:
    """Of the jobs that wait. The --Format of Slurm 22.05 has no field for them."""
    mark = slurm.row_mark()
    rows = slurm.call(
        "squeue", "--noheader", "--all", "--array", "--states=PENDING", f"--format={mark}%i %x", timeout=10
    )
    # Spaces and newlines part the names as commas do.
    return {slurm_id: ",".join(nodes) for slurm_id, *nodes in map(str.split, rows.split(mark)[1:])}


def read_nodes() -> list[Node]:
    """All that the partitions have, in service or not."""
    rows = slurm.call("sinfo", "--noheader", "--all", "--Node", "--format=%N|%R|%c|%m|%Z|%G|%f|%T", timeout=10)
    nodes: dict[str, Node] = {}
    for row in rows.splitlines():
        name, partition, cpus, memory, threads, gres, features, state = row.split("|")
        if name not in nodes:
            (gpu_type, gpus), has = _gpus(gres), frozenset(features.split(","))
            node = Node(name, gpus, int(cpus), int(memory), int(threads), gpu_type, has)
            nodes[name] = node._replace(is_in_service=bool(re.fullmatch(r"(idle|mixed|planned)[~#-]?", state)))
        nodes[name] = nodes[name]._replace(partitions=nodes[name].partitions | {partition})
    return list(nodes.values())


def _gpus(text: str) -> tuple[str, int]:
    """The type and the number in such as gres/gpu:h100:2."""
    match = re.search(r"gpu(?::(\d*[A-Za-z][\w.-]*))?(?:[:=](\d+))?", text)
    return (match[1] or "", int(match[2] or 1)) if match else ("", 0)


def _totals(job: Row) -> dict[str, int]:
    """Over all its nodes, with memory in MB. Of a job that waits, it is the least that it asks for."""
    amounts = re.findall(r"([\w/]+)=(\d+(?:\.\d+)?)([KMGTP]?)(?:,|$)", job["tres-alloc"])
    return {name: round(float(n) * (_MEGABYTES[unit] if name == "mem" else 1)) for name, n, unit in amounts}


def node_count(job: Row) -> int:
    return _totals(job).get("node") or 1


def footprint(job: Row) -> Footprint:
    if job["OverSubscribe"] not in ("OK", "YES"):  # It has --exclusive.
        return Footprint(_ALL, _ALL, _ALL, _ALL)
    totals, per_node = _totals(job), _gpus(job["tres-per-node"])[1]
    gpus, total_cpus = per_node or totals.get("gres/gpu", 0), totals.get("cpu") or 1
    cpus = max(1, total_cpus - (node_count(job) - 1) * int(job["MinCpus"] or 1))
    memory, least_gpus = totals.get("mem", _ALL), per_node or min(gpus, 1)
    if job["State"] != "PENDING":
        return Footprint(gpus, cpus, -(-memory * cpus // total_cpus), least_gpus)
    # What it gets for each GPU is not yet in the totals.
    cpus = max(cpus, gpus * _gpus(job["cpus-per-tres"])[1])
    memory = max(-(-memory * cpus // total_cpus), gpus * _gpus(job["mem-per-tres"])[1])
    has_said = job["cpus-per-task"] not in ("", "1") or "cpu" in job["tres-per-task"] or job["cpus-per-tres"]
    # Slurm 22.05 shows one core for a task whether or not the job has said so. tpi's always have.
    return Footprint(gpus, cpus, memory, least_gpus, is_by_gpus=not (has_said or _NAME_OF_TPIS.fullmatch(job["Name"])))


def has_plain_features(job: Row) -> bool:
    """Whether its --constraint is no more than a list of what each node must have."""
    return bool(re.fullmatch(r"[\w.&,-]*", job["Feature"]))


def may_use(job: Row, node: Node) -> bool:
    """It is true where that cannot be told."""
    asked = [_gpus(job[field]) for field in ("tres-per-node", "tres-per-job", "tres-per-task")]
    features = set(re.findall(r"[^&,]+", job["Feature"])) if has_plain_features(job) else set()
    return (
        not node.partitions.isdisjoint(job["Partition"].split(","))
        and features <= node.features
        and all(node.gpus and gpu_type in ("", node.gpu_type) for gpu_type, count in asked if count)
        and asked[0][1] <= node.gpus
    )


def is_spare(node: Node, wanted: Footprint, others: Counter[Footprint]) -> bool:
    """Whether a node has this much left, whichever of the `others` run on it together, now or later."""
    return all(
        not wanted[index] or wanted[index] + _most_at_once(node.gpus, others, index) <= has
        for index, has in enumerate(node.amounts)
    )


def _most_at_once(gpus: int, jobs: Counter[Footprint], index: int) -> int:
    """The most of one amount that those of these jobs take for which the GPUs are enough: a knapsack problem."""
    best = [sum(job[index] * count for job, count in jobs.items() if not job.least_gpus)] * (gpus + 1)
    for job, count in jobs.items():
        for _ in range(min(count, gpus // job.least_gpus) if job.least_gpus else 0):
            for room in range(gpus, job.least_gpus - 1, -1):
                best[room] = max(best[room], best[room - job.least_gpus] + job[index])
    return best[gpus]
