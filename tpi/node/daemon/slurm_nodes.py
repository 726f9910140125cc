"""Keeping Slurm's nodes and switches right between updates."""

import logging
import os
import subprocess
import time

from tpi.files import write_json
from tpi.formats import layout, parsing, slurm_nodes
from tpi.formats.descriptor import Descriptor
from tpi.node.metering import uptime
from tpi.node.providers import registry
from tpi.node.slurm import groups, membership, nodes, topology

log = logging.getLogger(__name__)

_LOOK_EVERY = 10
_RETRY_EVERY = 60
_RESTART_AT_MOST_EVERY = 120  # For a topology or a layout of cores that has changed by itself.


class MembershipWatch:
    """On the login node. A controller that has crashed forgets its newest nodes, and that others have registered."""

    def __init__(self) -> None:
        self._applied: object = None  # The controller and the update, as of when nothing was last left to do.
        self._seen: object = None  # Those and the topology, at the last look.
        self._restarted = -float(_RESTART_AT_MOST_EVERY)

    def attend(self, _: Descriptor) -> float:
        controller, workers = _last_start(), membership.read_workers()
        tree = membership.wanted_topology(workers)
        # Nodes come up together, and each tells of its switches. And a controller needs time to hear from them.
        is_steady, self._seen = (controller, workers, tree) == self._seen, (controller, workers, tree)
        if not is_steady or not controller or layout.STOPPING.exists():
            return _LOOK_EVERY
        if (controller, workers) == self._applied and tree == membership.current_topology():
            return _LOOK_EVERY
        try:
            is_done = membership.apply(may_restart=self._may_restart())
        finally:
            if _last_start() != controller:
                self._restarted = time.monotonic()
        taken_for_off = [name for name, node in nodes.details().items() if "POWERED_DOWN" in node.flags]
        membership.ask_to_register([name for name in taken_for_off if uptime.is_on(name)])
        if taken_for_off and not workers["sleeps"]:  # Nothing wakes it, and its own daemon may have yet to start.
            is_done = False
        self._applied = (controller, workers) if is_done else None
        return _LOOK_EVERY if is_done else _RETRY_EVERY

    def _may_restart(self) -> bool:
        """A restart would bring up a partition that an admin, or a stop, has taken down."""
        if time.monotonic() < self._restarted + _RESTART_AT_MOST_EVERY:
            return False
        is_waking = any("POWERING_UP" in node.flags for node in nodes.details().values())
        return not is_waking and set(groups.partition_states().values()) == {"up"}


def _last_start() -> int:
    """When the controller last started, or 0 if it has not since the boot."""
    try:
        return os.stat(slurm_nodes.LOADED).st_mtime_ns
    except FileNotFoundError:
        return 0


class PlacementWatch:
    """On the login node. Asks the provider where the workers are, since each may be elsewhere after it has been off."""

    def __init__(self) -> None:
        self._boots: dict[str, float] = {}
        self._asks_left = 0

    def attend(self, cluster: Descriptor) -> float:
        if not cluster.discovers_topology:
            return _RETRY_EVERY
        on = {node.name: uptime.booted(node.name) for node in cluster.workers if uptime.is_on(node.name)}
        if on.items() - self._boots.items():
            self._asks_left = 3  # A cloud may take a while to place a machine that has just started.
        self._boots = on
        if self._asks_left:
            self._asks_left -= 1
            self._ask(cluster)
        return _RETRY_EVERY / 2

    @staticmethod
    def _ask(cluster: Descriptor) -> None:
        if found := registry.for_cluster(cluster).switches():
            before = parsing.read(topology.Paths, slurm_nodes.PLACEMENT) or {}
            kept = {node.name: before[node.name] for node in cluster.workers if node.name in before}
            if kept | found != before:
                write_json(slurm_nodes.PLACEMENT, kept | found)


class Registrar:
    """On a worker. Has slurmd register again when the login node asks for that."""

    def __init__(self, node: str) -> None:
        self._note, self._is_new = slurm_nodes.REGISTER / node, True

    def attend(self, _: Descriptor) -> float:
        if self._note.exists():
            self._note.unlink()
            if not self._is_new:  # Or the note is from before this node booted.
                log.info("Restarting slurmd, since Slurm's controller takes this node to be off.")
                subprocess.run(["systemctl", "try-restart", "slurmd"])
        self._is_new = False
        return _LOOK_EVERY / 2
