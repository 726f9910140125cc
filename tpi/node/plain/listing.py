"""Plain jobs as `tpi job list` and `info` show them, from Slurm's queue and the ledger.

Of another person's job, they show what they do of a pushed one: its owner, status, nodes and place in the queue.
"""

import logging
import os
import re
from collections import Counter

from tpi.errors import NotFound, NotYours
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_status import Job, without_record
from tpi.formats.job_verbs import CancelReply
from tpi.formats.plain_jobs import PREFIX, without_throttle
from tpi.node import slurm
from tpi.node.jobs import attempt_state
from tpi.node.jobs.attempt_state import Outcome
from tpi.node.jobs.records import CANCELED, CANCELING, COMPLETED, ERROR, FAILED, FINAL, JOB_ID, PENDING, RUNNING
from tpi.node.plain import control
from tpi.node.slurm import ledger, priorities, whole_queue
from tpi.node.system import people
from tpi.text import timestamp

log = logging.getLogger(__name__)

MOST_ENDED = 200  # In a list, for each person. Nobody can delete these, and sacct has them all.

_OUTCOMES = {
    **attempt_state.BY_SLURM,
    "COMPLETED": Outcome(COMPLETED),
    "FAILED": Outcome(ERROR),
    "CANCELLED": Outcome(CANCELED),
    "DEADLINE": Outcome(ERROR, "it missed its deadline", "time_limit"),
}
_WAITING = ("PENDING", "CONFIGURING", "REQUEUE", "SPECIAL_EXIT", "RESV_DEL_HOLD")
_FIRST_THAT_ANY_IS = (RUNNING, PENDING, FAILED, ERROR, CANCELED, COMPLETED)


def _outcome(state: str, reason: str = "None") -> Outcome:
    if state.startswith(_WAITING):
        return Outcome(PENDING, None if reason == "None" else f"Slurm's reason is {reason}")
    return _OUTCOMES.get(state, Outcome(RUNNING))


def _job(label: str, name: str, user: str, outcome: Outcome, nodes: str, times: tuple[int, int, int]) -> Job:
    created, started, ended = map(timestamp, times)
    job = without_record(PREFIX + label, user, outcome.status)
    job["slurm_id"], job["created"] = label, created
    if outcome.status != PENDING:  # Until then, Slurm gives its estimate.
        job["node"], job["started"], job["ended"] = None if nodes in ("", "(null)") else nodes, started, ended
        job["workers"] = slurm.hosts(job["node"] or "")
    if user == _me():
        job["title"], job["framework"], job["reason"], job["cause"] = name, "slurm", outcome.reason, outcome.cause
    return job


def _me() -> str:
    return people.name_of(os.getuid()) or str(os.getuid())


def _with_exit_code(job: Job, code_and_signal: str) -> None:
    code, _, signal = code_and_signal.partition(":")
    if job["framework"] and job["status"] in (COMPLETED, ERROR) and not job["cause"] and signal.isdecimal():
        job["exit_code"] = 128 + int(signal) if int(signal) else int(code)
        if job["status"] == ERROR:
            job["reason"], job["cause"] = f"it exited with code {job['exit_code']}", "command"


def _queue(everyone: bool) -> tuple[list[slurm.Queued], dict[str, int]]:
    """The plain jobs, and their places. Only what needs everyone's jobs takes the way through root."""
    queue = whole_queue.read() if everyone else slurm.queue("--me", timeout=whole_queue.TIMEOUT)
    plain = [job for job in queue if not JOB_ID.fullmatch(job.name)]
    if not everyone and any(job.state == "PENDING" for job in plain):
        queue = whole_queue.read()
    return plain, priorities.places(queue)


def _all(everyone: bool, queue: list[slurm.Queued], places: dict[str, int]) -> dict[str, Job]:
    """By Slurm's label, each as its latest run. `slurm_id` of an ended one is the number that `tpi cost` shows."""
    jobs, ends, me = dict[str, Job](), dict[str, int](), _me()
    for entry in ledger.of_plain_jobs():
        label, outcome = entry.get("label", entry["slurm_id"]), _outcome(entry["state"])
        jobs.pop(label, None)
        if outcome.status in FINAL and (everyone or entry["user"] == me):  # Or it was requeued.
            times = entry["submitted"], entry["started"], entry["ended"]
            jobs[label] = _job(label, entry["name"], entry["user"], outcome, entry["nodes"], times)
            jobs[label]["slurm_id"], ends[label] = entry["slurm_id"], entry["submitted"]
            _with_exit_code(jobs[label], entry["exit_code"])
    for job in queue:
        label = without_throttle(job.slurm_id)
        in_ledger = ends.get(label.partition("_[")[0]) == job.submitted  # Which has canceled tasks as their array.
        if not in_ledger or job.state not in (*slurm.ENDED, "COMPLETING"):
            outcome = _outcome(job.state, job.reason)
            jobs[label] = _job(label, job.name, job.user, outcome, job.nodes, (job.submitted, job.started, 0))
            jobs[label]["queue_position"] = places.get(job.slurm_id)
    cluster = Descriptor.read(layout.DESCRIPTOR).id if jobs else None
    for each in jobs.values():
        each["cluster"] = cluster
    return jobs


def recent(*, everyone: bool) -> list[Job]:
    """Those that have not ended, and the latest that have."""
    try:
        queue, places = _queue(everyone)
    except slurm.SlurmError as error:
        log.warning("Only the ledger tells of plain jobs: %s", error)
        queue, places = [], {}
    ended, listed = Counter[str](), []
    for job in reversed(_all(everyone, queue, places).values()):
        ended[job["user"]] += job["status"] in FINAL
        if job["status"] not in FINAL or ended[job["user"]] <= MOST_ENDED:
            listed.append(job)
    return listed


def _has_task(label: str, task: str) -> bool:
    """Whether tasks such as 12_[1,4-20:2] have one such as 12_6. A long list is cut short, and may have any."""
    (array, _, ranges), (its_array, _, number) = label.partition("_["), task.partition("_")
    if not ranges or array != its_array or not number.isdecimal():
        return False
    spans = re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", ranges)
    return "..." in ranges or any(int(number) in range(int(a), int(b or a) + 1, int(c or 1) or 1) for a, b, c in spans)


def describe(label: str) -> Job:
    """One job, or all of an array or of a heterogeneous job."""
    jobs = _all(True, *_queue(everyone=True))
    parts = [job for its, job in jobs.items() if label == re.split("[_+]", its)[0]]
    if len(parts) > 1 or (parts and label not in jobs):
        return _summary(label, parts)
    others = (job for its, job in jobs.items() if job["slurm_id"] == label or _has_task(its, label))
    if not (job := jobs.get(label) or next(others, None)):
        raise NotFound(f"Slurm has no recent job {label}. For an older one, see `sacct -j {label}`.")
    if job["framework"] and job["id"] == PREFIX + label and "[" not in label:
        _add_details(job, label)
    return {**job, "id": PREFIX + label}


def _add_details(job: Job, label: str) -> None:
    try:
        if job["status"] in FINAL and not job["ended"]:  # The ledger is about to have it.
            ended, code = slurm.ending(label)
            job["ended"] = timestamp(ended)
            _with_exit_code(job, code)
        paths = control.paths(label)
    except slurm.SlurmError as error:  # It forgets a job five minutes after its end.
        log.debug("Slurm has no details of its job %s: %s", label, error)
        return
    job["commands"], job["log_file"] = [paths["Command"]] if "Command" in paths else [], paths.get("StdOut")


def _summary(label: str, parts: list[Job]) -> Job:
    counts, first = Counter(job["status"] for job in parts), parts[0]
    job = without_record(PREFIX + label, first["user"], next(each for each in _FIRST_THAT_ANY_IS if counts[each]))
    job["cluster"], job["title"], job["framework"] = first["cluster"], first["title"], first["framework"]
    job["slurm_id"], job["workers"] = label, sorted({node for part in parts for node in part["workers"]})
    job["created"] = min(part["created"] or "" for part in parts)
    job["started"] = min((part["started"] for part in parts if part["started"]), default=None)
    job["ended"] = max(part["ended"] or "" for part in parts) or None if job["status"] in FINAL else None
    begun = [f"{counts[status]} {status}" for status in _FIRST_THAT_ANY_IS if counts[status] and status != PENDING]
    job["reason"] = f"of its parts, {', '.join(begun + ['others Pending'] * bool(counts[PENDING]))}" if begun else None
    return job


def cancel(label: str) -> CancelReply:
    job = describe(label)
    if job["user"] != _me():
        error = NotYours(f"Job {job['id']} is {job['user']}'s. Only they or an admin can cancel it.")
        error.owner, error.owner_has_left = job["user"], people.has_left(job["user"])
        raise error
    if job["status"] in FINAL:
        return {"job": job, "already_ended": True}
    slurm.call("scancel", label)
    return {"job": {**job, "status": CANCELING, "reason": None, "queue_position": None}}
