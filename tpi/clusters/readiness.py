"""Waiting for a cluster's workers to join Slurm after they have started."""

import time

from tpi import providers, text
from tpi.clusters import activity, budget, status, stop_reason
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.operator_verbs import WORKER_READY, WorkerReadyRequest
from tpi.formats.status_verbs import NODES
from tpi.formats.stopping import StopRequests
from tpi.formats.wire import Empty

BACK_WITHIN = 900
_REGISTER_EVERY = 4


def await_workers(cluster: Descriptor, nodes: list[str]) -> StopRequests:
    """Wait until slurmd runs on each of these, and the controller knows it. Gives the cluster's stop requests."""
    providers.machines_of(cluster).serve_wakes(cluster)
    started = registered = time.monotonic()
    without_slurmd = list(nodes)
    while True:
        try:
            while (
                without_slurmd
                and activity.ask(cluster, WORKER_READY, WorkerReadyRequest(), on=without_slurmd[0])["ready"]
            ):
                without_slurmd.pop(0)
            late, asleep = without_slurmd, []
            if not without_slurmd:
                reply = activity.ask(cluster, NODES, Empty())
                states = reply["nodes"]
                # Slurm was still powering these down, or has forgotten them.
                asleep = [node for node in nodes if node not in states or states[node]["asleep"]]
                late = asleep or [node for node in nodes if status.has_failed(states[node])]
                if not late:
                    return reply["orders"]
            if time.monotonic() > registered + _REGISTER_EVERY:
                registered = time.monotonic()
                for node in asleep:
                    activity.ask(cluster, WORKER_READY, WorkerReadyRequest(register=True), on=node)
            problem = f"Slurm does not see {text.some(late)}."
        except TpiError as error:
            problem = str(error)
            _require_not_spent(cluster)
            if cluster.sleeps:  # One that has fallen asleep meanwhile would never answer. A job wakes it.
                running, sleepers = providers.machines_of(cluster).running(nodes), cluster.sleepers
                nodes = [node for node in nodes if running.get(node) or node not in sleepers]
                without_slurmd = [node for node in without_slurmd if node in nodes]
        if time.monotonic() > started + BACK_WITHIN:
            raise TpiError(f"'{cluster.id}' is not back after {BACK_WITHIN // 60} minutes. {problem}")
        time.sleep(min(5, 0.2 + (time.monotonic() - started) / 30))


def _require_not_spent(cluster: Descriptor) -> None:
    """Standing charges can spend a budget while the cluster is off. It then stops again as soon as it has started."""
    if cluster.spending.get("budget") and not activity.is_on(cluster, cluster.login.name):
        budget.require_unspent(cluster, stop_reason.read(cluster))
