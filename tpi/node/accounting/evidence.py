"""What the accounting says of a planned change, in one pass over the jobs."""

import heapq
import math
import time
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from tpi import text
from tpi.formats import layout
from tpi.formats.accounting import Evidence, EvidenceRequest, Refusal, Subject, Usage, Waits
from tpi.formats.descriptor import Descriptor
from tpi.node.accounting import past_jobs, verdicts
from tpi.node.accounting.past_jobs import PastJob, Request

_NAMED = 5  # Jobs, for each reason.

Effect = Literal["refused", "stopped"]


class _Tally:
    """The use that one subject's jobs made of the cluster. They are added in the order of their starts."""

    def __init__(self, subject: Subject, cluster: Descriptor) -> None:
        self.subject = subject
        names = set(subject["nodes"]) if "nodes" in subject else None
        workers = [node for node in cluster.workers if names is None or node.name in names]
        self.counts_gpus = any(node.gpus for node in workers)
        self.capacities = {node.name: node.gpus if self.counts_gpus else node.cpus for node in workers}
        self.seconds = self._peak = self._in_use = 0.0
        self._running: list[tuple[int, float]] = []  # A heap of ends and amounts.
        self._waits = array("q")

    def add(self, job: PastJob, part: float, start: int, end: int) -> None:
        """`part` is the share of the job's nodes that are the subject's."""
        amount = part * (job.request.got.gpus if self.counts_gpus else job.request.got.cpus)
        while self._running and self._running[0][0] <= start:
            self._in_use -= heapq.heappop(self._running)[1]
        heapq.heappush(self._running, (end, amount))
        self._in_use += amount
        self._peak = max(self._peak, self._in_use)
        self.seconds += amount * (end - start)
        if start == job.start:  # Or it waited before the period.
            self._waits.append(max(0, start - (job.eligible or start)))

    def usage(self, whole: float) -> Usage:
        waits, of_nodes = sorted(self._waits), "nodes" in self.subject

        def percentile(share: float) -> int:
            return waits[math.ceil(share * len(waits)) - 1]

        return {
            **self.subject,
            "unit": "GPU" if self.counts_gpus else "core",
            "hours": round(self.seconds / 3600, 1),
            "share": round(min(1.0, self.seconds / whole), 3) if whole else 0.0,
            "peak": round(self._peak),
            "capacity": sum(self.capacities.values()) if of_nodes else None,
            "jobs": len(waits),
            "waits": Waits(median=percentile(0.5), p95=percentile(0.95), longest=waits[-1]) if waits else None,
        }


class _Hit:
    """The jobs that have one effect for one reason."""

    def __init__(self) -> None:
        self.users: Counter[str] = Counter()
        self.latest: deque[str] = deque(maxlen=_NAMED)

    def add(self, job: PastJob) -> None:
        self.users[job.request.user] += 1
        if job.id not in self.latest:  # Each attempt has a row.
            self.latest.appendleft(job.id)

    def refusal(self, effect: Effect, reason: str) -> Refusal:
        users = [user for user, _ in self.users.most_common()]
        jobs = self.users.total()
        return {"effect": effect, "reason": reason, "jobs": jobs, "users": users, "latest": list(self.latest)}


def gather(request: EvidenceRequest) -> Evidence:
    cluster, now = Descriptor.read(layout.DESCRIPTOR), int(time.time())
    since = min(now, max(now - request["days"] * 86_400, past_jobs.began(cluster.id)))
    jobs = past_jobs.since(cluster.id, since)
    return weigh(request, cluster, jobs, past_jobs.joined(cluster.id), since, now)


def weigh(
    request: EvidenceRequest, cluster: Descriptor, jobs: Iterable[PastJob], joined: dict[str, int], since: int, now: int
) -> Evidence:
    """`joined` has the time from which each node counts."""
    before, after = request["before"], request["after"]
    tallies = [_Tally(subject, cluster) for subject in request["subjects"]]
    everyone = _Tally({"kind": "cluster", "name": cluster.id}, cluster)
    hits: defaultdict[tuple[Effect, str], _Hit] = defaultdict(_Hit)

    @lru_cache(1 << 12)
    def consider(asked: Request) -> tuple[verdicts.Verdict, list[_Tally]]:
        owners = {("user", asked.user), ("team", verdicts.team_of(asked, after["scheduling"]))}
        if (team := verdicts.team_of(asked, before["scheduling"])) not in after["scheduling"].get("teams", {}):
            owners.add(("team", team))
        theirs = [tally for tally in tallies if (tally.subject["kind"], tally.subject["name"]) in owners]
        return verdicts.judge(asked, before, after), [everyone, *theirs]

    @lru_cache(1 << 12)
    def parts(nodes: tuple[str, ...]) -> list[tuple[_Tally, float]]:
        shared = ((tally, len(tally.capacities.keys() & nodes)) for tally in tallies if "nodes" in tally.subject)
        return [(tally, count / len(nodes)) for tally, count in shared if count]

    count = waiting = 0
    for job in jobs:
        (verdict, theirs), end = consider(job.request), min(job.end or now, now)
        count += 1
        waiting += not job.start and not job.end
        if verdict.refusal:
            hits["refused", verdict.refusal].add(job)
        elif verdict.stopped_after and job.start and end - job.start > verdict.stopped_after:
            hits["stopped", f"at a time limit of {text.duration(verdict.stopped_after)}"].add(job)
        if job.start and (start := max(job.start, since)) <= end:
            for tally in theirs:
                tally.add(job, 1, start, end)
            for tally, part in parts(job.nodes):
                tally.add(job, part, start, end)

    def whole(tally: _Tally) -> float:
        if "nodes" not in tally.subject:
            return everyone.seconds
        return sum(has * (now - max(since, joined.get(node, since))) for node, has in tally.capacities.items())

    refusals = [hit.refusal(*key) for key, hit in sorted(hits.items())]
    return {
        "seconds": now - since,
        "jobs": count,
        "waiting": waiting,
        "usage": [tally.usage(whole(tally)) for tally in tallies],
        "refusals": sorted(refusals, key=lambda refusal: -refusal["jobs"]),
    }
