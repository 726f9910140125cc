"""Root's hand on Slurm's scheduling: draining and resuming nodes, pausing the queue, and canceling anyone's jobs."""

import json
import subprocess
from collections.abc import Collection

from tpi.formats import job_verbs, layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_record import DEFAULT_GRACE
from tpi.node import PROTOCOL, slurm
from tpi.node.hardware import health
from tpi.node.jobs.records import JOB_ID
from tpi.node.plain import notices
from tpi.node.slurm import core_layouts, groups, nodes
from tpi.node.system import missed_updates

_DRAIN_MISSED_EVERY = 3


def drain(names: list[str], reason: str, *, override: bool = False) -> list[str]:
    """Drain these nodes, and give those that were not before. The others keep their reason, unless `override`."""
    states = nodes.states()
    # One that its checks have drained could come back at any moment, as could one that is told of its cores.
    held = [name for name, node in states.items() if node["drained"] and not health.is_health_drain(node["reason"])]
    held = [name for name in held if states[name]["reason"] != core_layouts.REASON]
    fresh = [name for name in names if name in states and name not in held]
    chosen = names if override else fresh
    if chosen:
        one_line = " ".join(reason.replace('"', "'").split())
        slurm.update_nodes(chosen, "State=DRAIN", f"Reason={one_line}", timeout=60)
    return fresh


def resume(cluster: Descriptor, names: Collection[str], reason: str | None = None) -> list[str]:
    """Put these nodes back in service, and give those that came back.

    With `reason`, only those that were drained for it. One that has missed an update stays drained, for that.
    """
    chosen = [
        name
        for name, node in nodes.states().items()
        if name in names and (node["drained"] or node["state"] == "down") and reason in (None, node["reason"])
    ]
    if behind := [name for name in missed_updates.nodes(cluster) if name in chosen]:
        drain(behind, missed_updates.REASON, override=True)
    if resumed := [name for name in chosen if name not in behind]:
        slurm.update_nodes(resumed, "State=RESUME", timeout=60)
    return resumed


def drain_missed(cluster: Descriptor) -> list[str]:
    """Drain the nodes that have missed an update, and give them. Resume those that have caught up."""
    behind = missed_updates.nodes(cluster)
    if behind:
        drain(behind, missed_updates.REASON)
    resume(cluster, {node.name for node in cluster.nodes} - set(behind), missed_updates.REASON)
    return behind


class MissedUpdateWatch:
    """Slurm forgets a drain in a crash and as it powers a node down, and anyone with sudo can lift one."""

    def __init__(self) -> None:
        self._any_drained = True  # As far as a daemon that has just started knows.

    def keep_drained(self, cluster: Descriptor) -> float | None:
        if self._any_drained or missed_updates.nodes(cluster):
            self._any_drained = bool(drain_missed(cluster))
        return _DRAIN_MISSED_EVERY if self._any_drained else None


def set_enabled(enabled: bool) -> None:
    """While scheduling is not enabled, jobs queue and none starts."""
    for partition in groups.partition_states():
        slurm.call("scontrol", "update", f"PartitionName={partition}", f"State={'UP' if enabled else 'DOWN'}")


def cancel_running(slurm_ids: Collection[str], reason: str | None = None, *, requeue: bool = True) -> None:
    """Cancel these Slurm jobs: tpi's own as their owners would, so that they checkpoint and save their outputs.

    Plain jobs get notice. With `requeue`, those that allow it then go back in the queue.
    """
    notices.post(slurm_ids, reason or "the cluster is being stopped", notices.Terms(requeue=requeue))
    for job in slurm.active():
        if job.slurm_id in slurm_ids and JOB_ID.fullmatch(job.name):
            request = job_verbs.CancelRequest(id=job.name, grace=DEFAULT_GRACE, reason=reason)
            command = ["runuser", f"--user={job.user}", "--", layout.COMMAND, str(PROTOCOL), job_verbs.CANCEL.name]
            reply = subprocess.run(command, input=json.dumps(request) + "\n", capture_output=True, text=True).stdout
            if '{"job":' not in reply:
                slurm.call("scancel", job.slurm_id)
