"""Other people's jobs, as far as anyone may see them: from the ledger and Slurm's queue, never their records."""

import contextlib
import os
from typing import Any

from tpi.errors import NotYours
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node import slurm
from tpi.node.jobs import attempt_state, restored_jobs, status
from tpi.node.jobs.records import CANCELED, CANCELING, FAILED, FINAL, JOB_ID, PENDING, RUNNING, current_user
from tpi.node.slurm import ledger, priorities, whole_queue
from tpi.node.system import people
from tpi.text import timestamp

_BY_EXIT = {f"{code}:0": name for name, code in FINAL.items()}


def _queue() -> list[slurm.Queued]:
    with contextlib.suppress(slurm.SlurmError):
        return whole_queue.read()
    return []


def refuse_anothers(job: str) -> None:
    owners = [queued.user for queued in _queue() if queued.name == job]
    owners += [entry["user"] for entry in ledger.entries(job)]
    owners += [each["user"] for each in restored_jobs.jobs() if each["id"] == job]
    if owners and current_user() not in owners:
        owner, has_left = owners[0], people.has_left(owners[0])
        who = "They have left, so only an admin" if has_left else "Only they or an admin"
        error = NotYours(f"Job {job} is {owner}'s. {who} can see into it, cancel it or delete it.")
        error.owner, error.owner_has_left = owner, has_left
        raise error


def final_status(entry: dict[str, Any]) -> str:
    """The runner's exit status says how the job ended, unless Slurm ended it."""
    if entry["state"] == "CANCELLED":
        return CANCELED
    if entry["state"] in attempt_state.BY_SLURM:
        return attempt_state.BY_SLURM[entry["state"]].status
    return _BY_EXIT.get(entry["exit_code"], FAILED) if entry["state"] in ("COMPLETED", "FAILED") else FAILED


def others_jobs() -> list[dict[str, Any]]:
    cluster, me, queue = Descriptor.read(layout.DESCRIPTOR).id, current_user(), _queue()
    places = priorities.places(queue)
    jobs: dict[tuple[str, str], dict[str, Any]] = {}

    def add(job: str, user: str, state: str, nodes: str, slurm_id: str, *times: int) -> None:
        if user == me or not JOB_ID.fullmatch(job) or not slurm_id.isdecimal():
            return
        if (job, user) not in jobs or int(jobs[job, user]["slurm_id"]) <= int(slurm_id):  # Its latest attempt.
            jobs[job, user] = {
                **status.UNKNOWN_JOB,
                "id": job,
                "status": state,
                "cluster": cluster,
                "user": user,
                "slurm_id": slurm_id,
                "queue_position": places.get(slurm_id),
                "node": None if nodes in ("", "(null)") else nodes,
                **dict(zip(("created", "started", "ended"), map(timestamp, times), strict=True)),
            }

    for job in queue:
        state = {"PENDING": PENDING, "CONFIGURING": PENDING, "CANCELLED": CANCELING}.get(job.state, RUNNING)
        add(job.name, job.user, state, job.nodes, job.slurm_id, job.submitted, job.started * (state != PENDING), 0)
    for entry in ledger.entries():
        times = (entry[key] for key in ("submitted", "started", "ended"))
        add(entry["name"], entry["user"], final_status(entry), entry["nodes"], entry["slurm_id"], *times)
    unknown = status.UNKNOWN_JOB | {"cluster": cluster, "slurm_id": None, "queue_position": None, "node": None}
    jobs |= {(job["id"], job["user"]): unknown | job for job in restored_jobs.jobs() if job["user"] != me}
    deleted = set(os.listdir(layout.DELETED)) if layout.DELETED.exists() else set()
    gone = {(job, user) for (job, user), its in jobs.items() if its["status"] in FINAL and f"{user}.{job}" in deleted}
    return [job for key, job in jobs.items() if key not in gone]
