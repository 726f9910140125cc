"""Finding workers and GPUs that have been idle for too long."""

import re
import time
from typing import Any, NamedTuple

from tpi.files import read_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node import slurm
from tpi.node.daemon import power_control
from tpi.node.hardware import health
from tpi.node.metering import uptime
from tpi.node.storage import bucket_uploads

_STALE = 60  # Seconds after which what a node has sensed says nothing of now.
_TRY_EVERY = 3600  # A fault that outlasts a boot fails one job each time.
_UNDER_WAY = {"POWER_DOWN", "POWERING_DOWN", "POWER_UP", "POWERING_UP", "COMPLETING"}


class Worker(NamedTuple):
    flags: set[str]
    last_busy: int
    reason: str


def workers() -> dict[str, Worker]:
    found = {}
    for text in slurm.call("scontrol", "show", "nodes", "--oneliner", timeout=10).splitlines():
        if node := re.match(r"NodeName=(\S+) .*? State=(\S+)", text):
            busy, reason = re.search(r" LastBusyTime=(\d+)", text), re.search(r" Reason=(.*?) \[\w", text)
            found[node[1]] = Worker(set(node[2].split("+")), int(busy[1]) if busy else 0, reason[1] if reason else "")
    return found


def _sensed(node: str) -> dict[str, Any]:
    return read_json(layout.SENSED / node) or {"at": 0, "active": 0, "gpus_busy": []}


def overdue(cluster: Descriptor, states: dict[str, Worker]) -> list[str]:
    """Work on the login node keeps every worker on, and work on a worker only that one."""
    login = _sensed(cluster.login.name)
    if login["at"] < time.time() - _STALE:
        return []

    def limit(node: str) -> float:
        is_uploading = node != cluster.login.name and (layout.UNSENT / node).exists()
        return float(cluster.spending["idle_stop"] + (bucket_uploads.patience() if is_uploading else 0))

    return [
        name
        for name, (flags, last_busy, _) in states.items()
        if flags & {"IDLE", "DOWN"} and not flags & {*_UNDER_WAY, "POWERED_DOWN"}
        if max(last_busy, login["active"], _sensed(name)["active"]) < login["at"] - limit(name)
    ]


class Sleeper:
    """Slurm does the powering down and the waking. It knows nothing of logins, so it is told when."""

    def __init__(self) -> None:
        self._still_on: dict[str, float] = {}
        self._tried_at: dict[str, float] = {}

    def look(self, cluster: Descriptor) -> None:
        states = workers()
        if due := overdue(cluster, states):
            slurm.update_nodes(due, "State=POWER_DOWN")
            self._keep_drained([name for name in due if "DRAIN" in states[name].flags], states)
        asleep = [name for name, worker in states.items() if "POWERED_DOWN" in worker.flags]
        # One that did not wake, for lack of capacity say, is tried again for the next job.
        if lost := [name for name in asleep if states[name].flags & {"DOWN", "DRAIN"} == {"DOWN"}]:
            slurm.update_nodes(lost, "State=RESUME")
        now = time.monotonic()
        # Only its own steward puts back a node that failed its checks, and Slurm wakes none that is drained.
        unfit = [name for name in asleep if health.is_ours(states[name].reason)]
        if unfit := [name for name in unfit if self._tried_at.get(name, -_TRY_EVERY) <= now - _TRY_EVERY]:
            slurm.update_nodes(unfit, "State=RESUME")
            self._tried_at |= dict.fromkeys(unfit, now)
        self._still_on = {name: self._still_on.get(name, now) for name in asleep if uptime.is_on(name)}
        # It bills unseen by Slurm: the stop failed, or it was started by hand and never joined.
        patience = power_control.WAKE_WITHIN[cluster.provider]  # `tpi cluster start` may be on its way to configure it.
        stray = [name for name, since in self._still_on.items() if since < now - patience]
        if stray := [name for name in stray if _sensed(name)["active"] < time.time() - patience]:
            power_control.off(cluster, stray)
            self._still_on = {}

    @staticmethod
    def _keep_drained(nodes: list[str], before: dict[str, Worker]) -> None:
        """Slurm lifts a drain as it powers a node down."""
        deadline = time.monotonic() + 30
        while nodes and time.monotonic() < deadline:
            time.sleep(0.3)
            now = workers()
            for name in [name for name in nodes if "POWER_DOWN" not in now[name].flags]:
                slurm.update_nodes([name], "State=DRAIN", f"Reason={before[name].reason or 'drained'}")
                nodes.remove(name)


def with_idle_gpus(limit: float) -> list[str]:
    """Slurm's ids of the jobs none of whose GPUs has worked for this long. One that is not seen is working."""
    found, now = [], time.time()
    for job in slurm.queue("--states=RUNNING", timeout=10):
        if job.state == "RUNNING" and job.started < now - limit:
            details = slurm.call("scontrol", "show", "job", "--details", job.slurm_id, timeout=10)
            moments = [
                sensed["gpus_busy"][index] if sensed["at"] > now - _STALE and index < len(sensed["gpus_busy"]) else now
                for nodes, indexes in re.findall(
                    r"^ +Nodes=(\S+) CPU_IDs=.* GRES=gpu\S*\(IDX:([\d,-]+)\)", details, re.M
                )
                for sensed in map(_sensed, slurm.hosts(nodes))
                for index in slurm.numbers(indexes)
            ]
            found += [job.slurm_id] * bool(moments and max(moments) < now - limit)
    return found
