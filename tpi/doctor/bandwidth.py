"""The bandwidth between nodes: from each idle worker to the next of its group, one pair at a time."""

import statistics
from collections.abc import Iterator
from typing import NamedTuple

from tpi import text
from tpi.doctor.cluster import Ports
from tpi.doctor.findings import FAILED, OK, WARNING, Finding
from tpi.errors import TpiError
from tpi.formats.bandwidth import FabricPort, Listening, Measurement, ReceiveRequest, SendRequest
from tpi.formats.descriptor import Descriptor
from tpi.formats.status_verbs import BANDWIDTH_RECEIVE, BANDWIDTH_SEND
from tpi.jobs import client
from tpi.remote import session

SLOW = 0.5  # Of the median pair, or of the port's rate.
_NOT_FOR_PERFTEST = ("rdmap", "efa")  # EFA has no reliable connections.
_IN_SOFTWARE = ("rxe", "siw")


class _Link(NamedTuple):
    """One way from a node to another."""

    sender: str
    receiver: str
    ports: tuple[FabricPort, FabricPort] | None  # The sender's and the receiver's RDMA ports, or None for TCP.

    @property
    def check(self) -> str:
        return f"rdma {self.ports[0]['device']} to {self.receiver}" if self.ports else f"tcp to {self.receiver}"


def pairs(names: list[str]) -> list[tuple[str, str]]:
    """Each sender with its receiver. They form a ring, so that a slow node shows in two pairs."""
    return list(zip(names, names[1:] + names[:1], strict=True)) if len(names) > 1 else []


def _links(names: list[str], idle: Ports) -> Iterator[_Link]:
    def usable(node: str) -> list[FabricPort]:
        return [port for port in idle.get(node, []) if not port["device"].startswith(_NOT_FOR_PERFTEST)]

    for sender, receiver in pairs(names):
        yield _Link(sender, receiver, None)
        for ports in zip(usable(sender), usable(receiver), strict=False):
            yield _Link(sender, receiver, ports)


def _gbits(cluster: Descriptor, link: _Link) -> float:
    route, node = client.route_to(cluster), cluster.node(link.receiver)
    receive = ReceiveRequest()
    if link.ports:
        receive = ReceiveRequest(device=link.ports[1]["device"], number=link.ports[1]["number"])
    with session.begin(route, BANDWIDTH_RECEIVE, receive, on=link.receiver) as receiving:
        listening = receiving.read(Listening)[0]
        send = SendRequest(to=node.ip or node.name, port=listening["port"])
        if "token" in listening:
            send["token"] = listening["token"]
        if link.ports:
            send["device"], send["number"] = link.ports[0]["device"], link.ports[0]["number"]
        sent = session.ask(route, BANDWIDTH_SEND, send, on=link.sender)
        return (sent if link.ports else receiving.read(Measurement)[0])["gbits"]


def measure(cluster: Descriptor, idle: Ports) -> Iterator[Finding]:
    """A finding for each link between these workers."""
    if len(cluster.nodes) == 1:
        yield Finding(cluster.id, "bandwidth", OK, "It has one node, so there is nothing to measure.")
        return
    if left_out := [node.name for node in cluster.workers if node.name not in idle]:
        message = f"Not measured, being busy or off: {text.some(left_out)}."
        yield Finding(cluster.id, "bandwidth", WARNING, message, "Run this again once they are on and have no job.")
    for group in cluster.node_groups:  # Another kind of node has other links, and so is no measure of this one.
        names = [node.name for node in group.workers if node.name in idle]
        # A lone worker is measured against the login node.
        yield from _measure_ring(
            cluster, list(dict.fromkeys([cluster.login.name, *names])) if len(names) == 1 else names, idle
        )


def _measure_ring(cluster: Descriptor, names: list[str], idle: Ports) -> Iterator[Finding]:
    measured = []
    for link in _links(names, idle):
        try:
            measured.append((link, _gbits(cluster, link)))
        except TpiError as error:
            remedy = "See that no firewall parts them, and to their links."
            yield Finding(link.sender, link.check, FAILED, str(error), remedy)
    for link, gbits in measured:
        expected = statistics.median(rate for other, rate in measured if bool(other.ports) == bool(link.ports))
        if link.ports and not link.ports[0]["device"].startswith(_IN_SOFTWARE):
            expected = min(port["gbits"] for port in link.ports) or expected
        if gbits < expected * SLOW:
            message = f"{gbits:.3g} Gbit/s, where {expected:.3g} was to be expected."
            remedy = "A node that is slow both ways has a bad link: drain it, and see to its cable and its switch."
            yield Finding(link.sender, link.check, WARNING, message, remedy, round(gbits, 3))
        else:
            yield Finding(link.sender, link.check, OK, f"{gbits:.3g} Gbit/s.", None, round(gbits, 3))
