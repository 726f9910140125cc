"""Telling a cluster that has switched nodes off by itself from one that has a fault."""

import logging
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from tpi import providers
from tpi.clusters import activity
from tpi.errors import TpiError, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.formats.operator_verbs import WORKER_READY, WorkerReadyRequest
from tpi.formats.status_verbs import NODES
from tpi.formats.wire import Empty

log = logging.getLogger(__name__)

_OFF_WITHIN = 60  # Seconds from when a node is told to power down.
_HALTS_WITHIN = 15  # And from when it stops answering.


def has_switched_off(cluster: Descriptor, nodes: Sequence[str], silent: Collection[str] = ()) -> bool:
    """Whether any of these nodes, which were on, is off now. One on its way down is waited for.

    The cluster acts on the settings that it has, which during an update may be the old ones or the new.
    `silent` are those that are known not to answer.
    """
    if cluster.spending.get("unstoppable"):
        return False
    going, patience = _told_to_power_down(cluster, nodes), _OFF_WITHIN
    if not going:
        going, patience = set(silent) or _silent(cluster, nodes), _HALTS_WITHIN
    deadline = time.monotonic() + patience
    while True:
        running = providers.machines_of(cluster).running(nodes)
        off = {name for name in nodes if running.get(name) is False}
        if going <= off or time.monotonic() > deadline:
            return bool(off)
        time.sleep(1)


def is_off_by_a_fault(cluster: Descriptor, worker: str) -> bool:
    """Whether the cluster counts on a worker that is off while the login node is on."""
    if worker in cluster.sleepers:
        return False
    try:
        reply = activity.ask(cluster, NODES, Empty())
    except TpiError as error:  # The login node is on hold, or on its way down.
        log.info("Cannot ask '%s' about its nodes: %s", cluster.id, error)
        return False
    is_asleep = worker in reply["nodes"] and reply["nodes"][worker]["asleep"]
    return not reply.get("closing") and not is_asleep


def _told_to_power_down(cluster: Descriptor, nodes: Sequence[str]) -> set[str]:
    try:
        reply = activity.ask(cluster, NODES, Empty())
    except TpiError as error:
        log.info("Cannot ask '%s' about its nodes: %s", cluster.id, error)
        return set()
    workers = {name: state for name, state in reply["nodes"].items() if name != cluster.login.name}
    return {name for name in nodes if name in workers and (reply.get("closing") or workers[name]["asleep"])}


def _silent(cluster: Descriptor, nodes: Sequence[str]) -> set[str]:
    def is_silent(node: str) -> bool:
        try:
            activity.ask(cluster, WORKER_READY, WorkerReadyRequest(), on=node)
        except TpiError as error:
            return isinstance(error, Unreachable)
        return False

    with ThreadPoolExecutor(16) as pool:
        return {node for node, silent in zip(nodes, pool.map(is_silent, nodes), strict=True) if silent}
