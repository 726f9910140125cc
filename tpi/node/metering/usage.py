"""What a cluster has used, and how its cost divides among jobs. The client works on saved readings too."""

import calendar
import contextlib
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from tpi.errors import TpiError
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor, Node
from tpi.node import slurm
from tpi.node.metering import charges, uptime
from tpi.node.metering.uptime import Span
from tpi.node.slurm import ledger, whole_queue

FORMAT = 1

Reading = dict[str, Any]


class Amount(NamedTuple):
    seconds: float = 0  # Of whole nodes.
    dollars: float | None = 0

    def plus(self, other: "Amount") -> "Amount":
        known = self.dollars is not None and other.dollars is not None
        return Amount(self.seconds + other.seconds, (self.dollars or 0) + (other.dollars or 0) if known else None)


def read(tags: dict[str, list[str]] = {}, around: Collection[str] = ()) -> Reading:  # noqa: B006
    """Each run is a Slurm job, with the share that it had of each of its nodes. `tags` are by job.

    With `around`, only the runs from the first start of these jobs to their last end.
    """
    cluster, now, running = Descriptor.read(layout.DESCRIPTOR), time.time(), []
    with contextlib.suppress(slurm.SlurmError):  # The queue first, so that no job slips between the two.
        jobs, sizes = whole_queue.with_sizes()
        running = [
            job._asdict() | sizes[job.slurm_id] | {"ended": now}
            for job in jobs
            if job.state == "RUNNING" and job.slurm_id in sizes
        ]
    shapes, runs = {node.name: node for node in cluster.nodes}, {}
    entries = [*running, *ledger.entries()]
    if around:
        own = [entry for entry in entries if entry["name"] in around and entry["started"]]
        start, end = min((run["started"] for run in own), default=now), max((run["ended"] for run in own), default=0)
        entries = [entry for entry in entries if entry["ended"] >= start and entry["started"] <= end]
    for entry in entries:
        if entry["nodes"] not in ("", "(null)") and 0 < entry["started"] <= entry["ended"]:
            nodes = slurm.hosts(entry["nodes"])
            runs[entry["slurm_id"], entry["started"]] = {
                **{key: entry[key] for key in ("slurm_id", "name", "user", "started", "ended")},
                "nodes": nodes,
                "share": entry.get("share") or share(entry, [shapes[node] for node in nodes if node in shapes]),
                "tags": tags.get(entry["name"], []),
            }
    return {
        "format": FORMAT,
        "cluster": cluster.id,
        "uuid": cluster.uuid,
        "at": now,
        **meters(cluster, now),
        "runs": list(runs.values()),
    }


def share(size: dict[str, Any], nodes: list[Node]) -> float:
    """Of the GPUs, or of the cores for a job that has no GPU."""
    kind = "gpus" if size.get("gpus") else "cpus"
    whole = sum(node.gpus if kind == "gpus" else node.cpus for node in nodes)
    return float(min(1, size[kind] / whole)) if whole and size.get(kind) else 1.0


def within(spans: Iterable[Span], start: float = 0, end: float = float("inf"), part: float = 1) -> Amount:
    total = Amount()
    for began, ended, price in spans:
        if (seconds := (min(ended, end) - max(began, start)) * part) > 0:
            total = total.plus(Amount(seconds, None if price is None else price * seconds / 3600))
    return total


def total(spans: dict[str, list[Span]], since: float = 0) -> Amount:
    return within((span for each in spans.values() for span in each), since)


def _unused(reserved: list[Span], reading: Reading, since: float) -> Amount:
    """Of a reservation, the part that no worker was on for. The rest is the workers' own cost."""
    workers = [span for node, spans in reading["spans"].items() if node not in reading["jumphosts"] for span in spans]
    unused = Amount()
    for span in reserved:
        whole, used = within([span], since).dollars, within(workers, max(span[0], since), span[1]).dollars
        unused = unused.plus(Amount(0, None if whole is None or used is None else max(0, whole - used)))
    return unused


def standing(reading: Reading, since: float = 0) -> Amount:
    """What the cluster's disks, state volume and unused reservation have cost. An older reading has none."""
    spans = reading.get("charges", {}).get("spans", {})
    disks = total({item: spans.get(item, []) for item in (charges.DISKS, charges.STATE)}, since)
    reserved = [span for item in (charges.RESERVATION, charges.PREPAID) for span in spans.get(item, [])]
    return disks.plus(_unused(reserved, reading, since))


def standing_rates(found: charges.Charges) -> list[float | None]:
    """Dollars an hour while all nodes are off: for the disks, and for the reservation."""
    return [
        charges.rate(found, charges.DISKS, charges.STATE),
        charges.rate(found, charges.RESERVATION, charges.PREPAID),
    ]


def meters(cluster: Descriptor, now: float, *, with_prepaid: bool = True) -> Reading:
    """A reading without its runs."""
    return {
        "jumphosts": [node.name for node in cluster.nodes if not node.worker],
        "spans": uptime.spans(now, with_prepaid=with_prepaid),
        "charges": charges.read(now),
    }


def against_budget(cluster: Descriptor, since: float, now: float) -> float:
    """All that has a known price and was not paid for in advance."""

    def priced(spans: dict[str, list[Span]]) -> dict[str, list[Span]]:
        return {name: [span for span in each if span[2]] for name, each in spans.items()}

    reading = meters(cluster, now, with_prepaid=False)
    if charges.is_prepaid(cluster.charges):
        for worker in set(uptime.unmarked()) - set(reading["jumphosts"]):
            reading["spans"].pop(worker, None)
    reading["spans"], billed = priced(reading["spans"]), priced(reading["charges"]["spans"])
    reserved = billed.pop(charges.RESERVATION, [])
    billed.pop(charges.PREPAID, None)
    return (
        total(reading["spans"], since).plus(total(billed, since)).plus(_unused(reserved, reading, since)).dollars or 0
    )


def period_start(period: str, now: float) -> float:
    return calendar.timegm((*time.gmtime(now)[:2], 1, 0, 0, 0)) if period == "month" else 0


def share_of(slurm_id: str, nodes: str) -> float | None:
    """Of a job that Slurm still knows."""
    with contextlib.suppress(TpiError, OSError, ValueError, KeyError):
        names = slurm.hosts(nodes)
        if shapes := [node for node in Descriptor.read(layout.DESCRIPTOR).nodes if node.name in names]:
            return share(slurm.sizes("--states=all", f"--jobs={slurm_id}")[slurm_id], shapes)
    return None


def divide(reading: Reading, since: float = 0) -> list[Amount]:
    """What each run used. Runs whose shares of a node add up to more than all of it divide it in proportion."""
    runs, events = reading["runs"], defaultdict[str, list[tuple[float, int]]](list)
    for index, run in enumerate(runs):
        for node in run["nodes"]:
            events[node] += [(run["started"], index), (run["ended"], index)]
    amounts = [Amount()] * len(runs)
    for node, moments in events.items():
        present, last, first = set[int](), since, 0
        spans = reading["spans"].get(node, [])
        for moment, index in sorted(moments):
            while first < len(spans) and spans[first][1] <= last:
                first += 1
            past = next((at for at in range(first, len(spans)) if spans[at][0] >= moment), len(spans))
            taken = max(1, sum(runs[each]["share"] for each in present))
            for each in present:
                amounts[each] = amounts[each].plus(within(spans[first:past], last, moment, runs[each]["share"] / taken))
            present ^= {index}
            last = max(moment, since)
    return amounts


def add_costs(jobs: list[dict[str, Any]]) -> None:
    """Give each job its `cost` so far in dollars, over all attempts, or None if its nodes have no price."""
    prices = {span[2] for spans in uptime.spans(0).values() for span in spans}
    costs: dict[tuple[str, str], Amount] = defaultdict(Amount)
    if any(prices):
        reading = read(around={job["id"] for job in jobs})
        for run, amount in zip(reading["runs"], divide(reading), strict=True):
            costs[run["user"], run["name"]] = costs[run["user"], run["name"]].plus(amount)
    for job in jobs:
        is_known = prices - {None} and not job.get("restored")  # It ran on another cluster.
        job["cost"] = rounded(costs[job["user"], job["id"]].dollars if is_known else None)


def rounded(dollars: float | None) -> float | None:
    return None if dollars is None else round(dollars, 4)
