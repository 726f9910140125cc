"""Node groups as Slurm knows them: each is a feature of its nodes, and a partition."""

import logging
import re
from typing import NamedTuple

from tpi.files import read_or_empty
from tpi.formats import slurm_nodes
from tpi.formats.descriptor import FIRST_GROUP, Descriptor, Node, NodeGroup
from tpi.node import slurm

log = logging.getLogger(__name__)


def feature(group: str) -> str:
    return f"group-{group}"


def features(worker: Node) -> list[str]:
    """What `--constraint` can ask of it."""
    model = worker.gpu_model if worker.gpus and worker.gpu_model else "cpu"
    return list(dict.fromkeys([model.lower(), model.upper(), feature(worker.group or FIRST_GROUP)]))


def options(cluster: Descriptor, group: str) -> list[str]:
    """The options of sbatch that keep a job in a group. Until an update has ended, Slurm may know of none."""
    return [f"--constraint={feature(group)}"] if any(node.group for node in cluster.workers) else []


def partition_states() -> dict[str, str]:
    """Such as `up` or `down`, for each partition but those that former groups have left behind, which stay closed."""
    former = re.findall(r"(?m)^PartitionName=(\S+)", read_or_empty(slurm_nodes.FORMER_GROUPS))
    rows = (line.split() for line in slurm.call("sinfo", "--noheader", "--all", "--format=%R %a").splitlines())
    return {name: state for name, state in rows if name not in former}


class Request(NamedTuple):
    """What a job that waits asks of its nodes."""

    number: str  # Slurm's plain id, which is another for an array.
    partitions: list[str]
    constraint: str
    gpus: str  # As in gres/gpu:h100:2.

    def may_run_in(self, cluster: Descriptor) -> list[str]:
        """It errs towards too many."""
        groups = cluster.node_groups
        if set(self.partitions) <= {group.name for group in groups}:
            groups = [group for group in groups if group.name in self.partitions]
        words = set(re.findall(r"[\w.=-]+", self.constraint))
        named = [group for group in groups if words.intersection(features(group.workers[0]))]
        return [group.name for group in named or groups if self._suits_the_gpus_of(group)]

    def _suits_the_gpus_of(self, group: NodeGroup) -> bool:
        worker = group.workers[0]
        if models := re.findall(r"gpu:(\d*[a-z][\w-]*)", self.gpus):
            return str(worker.gpu_model).lower() in models
        return bool(worker.gpus) or not re.search(r"gpu(?![:=]0)", self.gpus)


def waiting() -> dict[str, Request]:
    """By Slurm's id."""
    gpus = ("tres-per-node", "tres-per-task", "tres-per-socket", "tres-per-job")
    return {
        job["JobArrayID"]: Request(
            job["JobID"], job["Partition"].split(","), job["Feature"], " ".join(job[each] for each in gpus)
        )
        for job in slurm.rows(("JobArrayID", "JobID", "Partition", "Feature", *gpus), "--states=PENDING", timeout=60)
    }


def pin_waiting_jobs(cluster: Descriptor) -> None:
    """Keep the jobs that would take any node to the groups that there are now, before the cluster gets another."""
    if not (loose := [job for job in waiting().values() if not job.constraint]):
        return
    if unnamed := [node.name for node in cluster.workers if not node.group]:
        slurm.update_nodes(unnamed, *(f"{kind}Features={feature(FIRST_GROUP)}" for kind in ("Available", "Active")))
    for job in loose:
        if groups := job.may_run_in(cluster):
            try:
                slurm.call("scontrol", "update", f"JobId={job.number}", f"Features={'|'.join(map(feature, groups))}")
            except slurm.ControllerUnavailable:
                raise
            except slurm.SlurmError as error:  # It has started meanwhile.
                log.info("Slurm's job %s is left as it is: %s", job.number, error)
