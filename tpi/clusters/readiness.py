"""Waiting for a cluster's workers to join Slurm after they have started."""

import time
from typing import Any

from tpi import providers, text
from tpi.clusters import activity, status, stop_reason
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor

BACK_WITHIN = 900
_NUDGE_EVERY = 4


def await_workers(cluster: Descriptor, nodes: list[str]) -> dict[str, Any]:
    """Until slurmd runs on each, and the controller knows it. Gives the cluster's standing orders."""
    providers.machines_of(cluster).serve_wakes(cluster)
    started, waiting = time.monotonic(), list(nodes)
    nudged = started
    while True:
        try:
            while waiting and activity.ask(cluster, "worker-ready", on=waiting[0])["ready"]:
                waiting.pop(0)
            states = (reply := {} if waiting else activity.ask(cluster, "nodes")).get("nodes", {})
            unheard = [node for node in nodes if not waiting and states.get(node, {"asleep": True})["asleep"]]
            if not (late := waiting or unheard or [node for node in nodes if status.has_failed(states[node])]):
                return dict(reply["orders"])
            if time.monotonic() > nudged + _NUDGE_EVERY:  # Slurm was still powering these down, or has forgotten them.
                nudged = time.monotonic()
                for node in unheard:
                    activity.ask(cluster, "worker-ready", on=node, register=True)
            trouble = f"Slurm does not see {text.some(late)}."
        except TpiError as error:
            trouble = str(error)
            _require_not_spent(cluster)
        if time.monotonic() > started + BACK_WITHIN:
            raise TpiError(f"'{cluster.id}' is not back after {BACK_WITHIN // 60} minutes. {trouble}")
        time.sleep(min(5, 0.2 + (time.monotonic() - started) / 30))


def _require_not_spent(cluster: Descriptor) -> None:
    """Standing charges can spend a budget while the cluster is off. It then stops again as soon as it has started."""
    if cluster.spending.get("budget") and not activity.is_on(cluster, cluster.login.name):
        stop_reason.require_budget(cluster, stop_reason.read(cluster))
