"""Switching single workers off and on: when Slurm asks, and when a worker finds that it should not be running."""

import logging
import time

from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node import slurm
from tpi.node.metering import uptime
from tpi.node.providers import power_files, registry

log = logging.getLogger(__name__)

_ALONE_FOR = 300  # Time for a login node to boot, and for a worker to upload what it had left.


def switch_for_slurm(state: str, nodes: str) -> None:
    """Act as Slurm's ResumeProgram if `state` is `on`, and else as its SuspendProgram."""
    cluster = Descriptor.read(layout.DESCRIPTOR)
    workers = {node.name for node in cluster.nodes[1:]}
    chosen = [node for node in slurm.hosts(nodes) if node in workers]
    if state == "on":
        registry.for_cluster(cluster).switch_on(chosen)
    else:
        registry.for_cluster(cluster).switch_off(chosen)


class HaltWatch:
    """Halts a worker that is asked to, or that has come up in a stopped cluster, as a spot machine may."""

    def __init__(self, node: str, booted: float) -> None:
        self._node, self._booted, self._started = node, booted, time.time()

    def halt_if_due(self, cluster: Descriptor) -> None:
        is_worker = self._node != cluster.login.name
        can_stop = not cluster.spending.get("unstoppable") or self._node in cluster.sleepers
        if is_worker and can_stop and self.is_due(cluster.login.name):
            log.warning("This node should be off, and halts.")
            registry.for_cluster(cluster).halt()

    def is_due(self, login: str) -> bool:
        if power_files.is_asked_to_halt(self._node):
            return True
        if time.time() < self._started + _ALONE_FOR:
            return False
        if layout.STOPPED.exists():
            return True
        if not uptime.is_off_since(login, self._booted):  # A login node that fails later takes no job with it.
            return False
        try:
            slurm.call("sinfo", "--noheader")
        except slurm.SlurmError:
            return True
        return False
