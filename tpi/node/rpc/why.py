"""Answering `tpi job why`: gathering the evidence from a job's record, from Slurm and from the nodes' health."""

import os
import time
from collections.abc import Iterator
from itertools import islice

from tpi import text
from tpi.errors import TpiError
from tpi.formats import layout, parsing
from tpi.formats.descriptor import Descriptor
from tpi.formats.health import Report
from tpi.formats.job_record import AttemptSummary
from tpi.formats.job_status import Job
from tpi.formats.job_verbs import JobRequest, MetricsRequest
from tpi.formats.why import WHY, Explanation, Finding, LogError, WhyReply
from tpi.node.hardware.health import is_health_drain
from tpi.node.jobs import events, status, sweeps, workers
from tpi.node.jobs.records import COMPLETED, FINAL, PENDING, RUNNING, Attempt, Record
from tpi.node.metering import usage
from tpi.node.rpc import serving
from tpi.node.rpc.jobs import owners_only
from tpi.node.slurm import nodes
from tpi.node.why import explanation, failure, first_error, last_good, queue, slowness
from tpi.node.why.evidence import Evidence, blamed, finding, last_begun
from tpi.node.why.readings import moment

_RECENT = 3600  # Seconds after a job's end for which the cluster's state may still tell of it.
_NEARLY_FULL = 1 << 28  # Bytes.
_MOST_OF_BUDGET = 0.9
_MOST_NODES = 4


def _why(request: JobRequest) -> WhyReply:
    found = sweeps.describe(request["id"])
    if "jobs" not in found:
        return {"why": _explain(found)}
    failed = sum(len(job["workers"]) for job in found["jobs"] if job["cause"] == "command")
    return {"why": explanation.of_sweep(found, lambda job: _error(job, job["attempts"][-1], failed), _explain)}


def _error(job: Job, summary: AttemptSummary, among: int | None = None) -> LogError | None:
    """`among` is the number of logs that a sweep has to read. Those are read only at their ends."""
    attempt = Attempt(Record.of(job["id"]), summary["attempt"])
    logs = {rank: attempt.log(rank) for rank in attempt.ranks()}
    first, share = blamed(job, summary), first_error.tail_size(among or len(logs))
    sizes = {first: first_error.tail_size(among or 1)}
    tails = ((rank, first_error.tail(file, sizes.get(rank, share))) for rank, file in logs.items())
    return first_error.find(summary, tails, first, () if among else first_error.buried(logs))


def _evidence(job: Job) -> Evidence:
    record = Record.of(job["id"])
    history = workers.history(job, record, MetricsRequest(id=job["id"]))
    found = Evidence(job, events.timeline(job, record), history["workers"], lambda each: _error(job, each), time.time())
    if job["status"] == RUNNING:
        attempt = Attempt(record, history["attempt"])
        logs = filter(os.path.exists, map(attempt.log, attempt.ranks()))
        found.last_output = max(map(os.path.getmtime, logs), default=None)
    return found


def _explain(job: Job) -> Explanation:
    record, notes = Record.of(job["id"]), []
    of_cluster: list[Finding] = []
    try:
        of_cluster += _of_cluster(job, record)
    except TpiError as error:  # Slurm is away, or the record is damaged.
        notes.append(f"The queue and the nodes were not looked at. {error}")
    try:
        good = last_good.find(record, record.job()) if job["status"] != PENDING and last_begun(job) else None
        of_good = _evidence(status.describe([good])[0]) if good else None
    except TpiError as error:
        good = of_good = None
        notes.append(f"It was compared with no other job. {error}")
    evidence = _evidence(job)
    found = explanation.of_job(evidence, of_cluster, of_good)
    if good:
        found["comparison"] = comparison = last_good.compare(good, record, found["error"])
        if slowness.has_installs_left(evidence):  # What it has yet to install would be called gone.
            comparison["packages"] = None
    elif failure.has_failed(job) and last_begun(job) and not notes:
        notes.append("No earlier job of this project has completed here, so there is none to compare it with.")
    found["notes"] += notes
    return found


def _of_cluster(job: Job, record: Record) -> Iterator[Finding]:
    cluster, now = Descriptor.read(layout.DESCRIPTOR), time.time()
    if job["status"] == PENDING:
        yield from _waiting(job, record, cluster, now)
    if job["status"] not in FINAL:
        yield from _budget(cluster, now)
    if job["status"] in (PENDING, COMPLETED) or (job["ended"] and moment(job["ended"]) < now - _RECENT):
        return
    disk = os.statvfs(layout.STATE)
    if (free := disk.f_bavail * disk.f_frsize) < _NEARLY_FULL:
        advice = "Make room with `tpi job gc --all` and `tpi job delete`."
        yield finding("disk", f"The disk that has the jobs' folders has only {text.size(free)} free now.", advice)
    if job["workers"]:
        states = nodes.states()
        yield from queue.out_of_service(states, job["workers"])
        # The drain of such a node names its faults, unless it was drained for something else first.
        unsaid = [name for name in job["workers"] if name in states and not is_health_drain(states[name]["reason"])]
        yield from islice(_unhealthy(unsaid), _MOST_NODES)


def _unhealthy(names: list[str]) -> Iterator[Finding]:
    for name in names:
        if (report := parsing.read(Report, layout.HEALTH / f"{name}.json")) and report["faults"]:
            faults = "; ".join(fault["message"] for fault in report["faults"])
            yield finding("node", f"{name} fails its health checks now: {faults}.", "`tpi doctor` has the remedy.")


def _waiting(job: Job, record: Record, cluster: Descriptor, now: float) -> list[Finding]:
    awaited = status.describe([each for each in map(Record.of, record.awaited()) if each.folder.is_dir()])
    if unfinished := [each for each in awaited if each["status"] != COMPLETED]:
        return queue.awaiting(job, unfinished)
    if record.staging.exists():
        return queue.staging(job)
    seen = queue.snapshot(cluster, now)
    own = next((each for each in seen.jobs if each.slurm_id == job["slurm_id"]), None)
    if own is None or own.state not in ("PENDING", "CONFIGURING"):  # It is between two attempts, or has just begun.
        return []
    if awaited:
        return [finding("after", "What it waited for has just completed.", "It joins the queue by itself.")]
    return queue.Wait(job, record.job(), own, seen).findings()


def _budget(cluster: Descriptor, now: float) -> Iterator[Finding]:
    if budget := cluster.spending.get("budget"):
        spent = usage.against_budget(cluster, usage.period_start(budget["period"], now), now)
        if spent >= _MOST_OF_BUDGET * budget["dollars"]:
            said = f"The cluster has spent {text.dollars(spent)}, and stops at {text.dollars(budget['dollars'])}."
            yield finding("budget", said, "An operator can raise `budget` in the stack file.")


HANDLERS = owners_only(serving.answer(WHY, _why))
