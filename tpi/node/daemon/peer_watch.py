"""Following the list of nodes on a worker that an update does not visit."""

import hashlib
import logging
import time
from collections.abc import Collection

from tpi import text
from tpi.files import read_or_empty, write_if_changed
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node.metering import uptime
from tpi.node.slurm import nodes
from tpi.node.system import peers
from tpi.node.system.firewall import tables

log = logging.getLogger(__name__)

_FOLLOWED_WITHIN = 15


def _version(cluster: Descriptor) -> str:
    return hashlib.sha256(peers.files(cluster, "").get(peers.HOSTS, "").encode()).hexdigest()


class PeerWatch:
    """Puts each new descriptor's addresses in /etc/hosts, ssh's settings and the firewall, and says when it has."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._followed: Descriptor | None = None

    def attend(self, cluster: Descriptor) -> None:
        if cluster is self._followed or not cluster.find_node(self._node):
            return
        if files := peers.files(cluster, self._node):
            for path, content in files.items():
                write_if_changed(path, content)
            peers.merge_hosts()
            if cluster.traits.borrowed_machines:
                tables.apply()
            write_if_changed(layout.PEERS_SEEN / self._node, _version(cluster))
        self._followed = cluster


def await_workers(names: Collection[str]) -> None:
    """Wait until those of these that are up know the nodes of the descriptor, so that a new one can share their jobs.

    One that does not is no reason to fail. It follows as soon as it can.
    """
    wanted, deadline = _version(Descriptor.read(layout.DESCRIPTOR)), time.monotonic() + _FOLLOWED_WITHIN
    states = nodes.states()
    late = [name for name in names if name in states and states[name]["responding"] and uptime.is_on(name)]
    while late := [name for name in late if read_or_empty(layout.PEERS_SEEN / name) != wanted]:
        if time.monotonic() > deadline:
            log.warning("The new addresses have yet to reach %s.", text.some(late))
            return
        time.sleep(0.1)
