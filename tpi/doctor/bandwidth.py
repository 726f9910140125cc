"""The bandwidth between nodes: from each idle worker to the next, one pair at a time."""

import statistics
from collections.abc import Iterator
from typing import Any

from tpi import text
from tpi.doctor.cluster import Ports
from tpi.doctor.findings import FAILED, OK, WARNING, Finding
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.jobs import client
from tpi.remote import session

SLOW = 0.5  # Of the median pair, or of the port's rate.
_NOT_FOR_PERFTEST = ("rdmap", "efa")  # EFA has no reliable connections.
_IN_SOFTWARE = ("rxe", "siw")


def pairs(names: list[str]) -> list[tuple[str, str]]:
    """A ring, so that a slow node shows in two pairs."""
    return list(zip(names, names[1:] + names[:1], strict=True)) if len(names) > 1 else []


def _gbits(cluster: Descriptor, sender: str, receiver: str, ports: tuple[dict[str, Any], ...]) -> float:
    route, node = client.route_to(cluster), cluster.node(receiver)
    senders, receivers = ports or ({}, {})
    with session.start(route, "bandwidth-receive", receivers, receiver) as receiving:
        request = senders | receiving.receive()[0] | {"to": node.ip or node.name}
        sent = session.call(route, "bandwidth-send", on=sender, **request)
        return float((sent if ports else receiving.receive()[0])["gbits"])


def measure(cluster: Descriptor, idle: Ports) -> Iterator[Finding]:
    if len(cluster.nodes) == 1:
        yield Finding(cluster.id, "bandwidth", OK, "It has one node, so there is nothing to measure.")
        return
    if left_out := [node.name for node in cluster.workers if node.name not in idle]:
        message = f"Not measured, being busy or off: {text.some(left_out)}."
        yield Finding(cluster.id, "bandwidth", WARNING, message, "Run this again once they are on and have no job.")
    names = list(dict.fromkeys([*[cluster.login.name] * (len(idle) == 1), *idle]))
    measured = []
    for sender, receiver in pairs(names):
        usable = (
            [p for p in idle.get(n, ()) if not p["device"].startswith(_NOT_FOR_PERFTEST)] for n in (sender, receiver)
        )
        for ports in ((), *zip(*usable, strict=False)):
            check = f"{'rdma ' + ports[0]['device'] if ports else 'tcp'} to {receiver}"
            try:
                measured.append((sender, check, ports, _gbits(cluster, sender, receiver, ports)))
            except TpiError as error:
                yield Finding(sender, check, FAILED, str(error), "See that no firewall parts them, and to their links.")
    for sender, check, ports, gbits in measured:
        expected = statistics.median(each[3] for each in measured if bool(each[2]) == bool(ports))
        if ports and not ports[0]["device"].startswith(_IN_SOFTWARE):
            expected = min(port["gbits"] for port in ports) or expected
        if gbits < expected * SLOW:
            message = f"{gbits:.3g} Gbit/s, where {expected:.3g} was to be expected."
            remedy = "A node that is slow both ways has a bad link: drain it, and see to its cable and its switch."
            yield Finding(sender, check, WARNING, message, remedy, round(gbits, 3))
        else:
            yield Finding(sender, check, OK, f"{gbits:.3g} Gbit/s.", None, round(gbits, 3))
