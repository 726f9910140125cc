"""What a job ran, and changing what may be changed of it."""

from typing import Any

from tpi.errors import TpiError
from tpi.files import locked, write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.wire import Message
from tpi.node import slurm
from tpi.node.jobs import attempt_state, job_secrets, outputs, records, status, sweeps, upload_cache
from tpi.node.jobs.records import PENDING, Record
from tpi.node.slurm import resources, sbatch


def settings(request: Message) -> Message:
    """With `for_rerun`, also which credential files it had, and whether an earlier release has kept copies of them."""
    name = request["id"]
    reply = {"spec": (sweeps.read(name) if records.is_sweep(name) else Record.find(name).job())["spec"]}
    if request.get("for_rerun"):
        kept = job_secrets.in_old_snapshot(record := sweeps.members(name)[0])
        reply |= {"credential_files": job_secrets.paths_of(record) or list(kept), "has_copies": bool(kept)}
    return reply


def source(request: Message) -> Message:
    record = sweeps.members(request["id"])[0]
    found = listing(record, request["paths"]) | {"job": status.describe([record])[0]}
    if (withheld := job_secrets.paths_of(record)) is not None:
        found |= {"screened": True, "credential_files": withheld}
    return found


def listing(record: Record, paths: list[str]) -> Message:
    """The snapshot, listed as outputs are."""
    asked_for, missing = outputs.chooser(paths)
    entries: list[dict[str, Any]] = []
    folders = []
    for pushed in upload_cache.read_manifest(record.manifest):
        path, kind, *detail = pushed
        if not asked_for(path):
            continue
        if kind == upload_cache.FOLDER:
            folders.append(path)
        elif kind == upload_cache.LINK:
            entries.append({"path": path, "link": detail[0]})
        else:
            size, digest = detail[:2]
            entry = {"path": path, "size": size, "sha256": digest, "executable": kind == upload_cache.PROGRAM}
            entries.append(entry | {"from": f"{digest[:2]}/{digest}", "mtime_ns": upload_cache.mtime_of(pushed)})
    return {"area": "uploads", "entries": entries, "folders": folders, "unmatched": [], "missing": sorted(missing)}


def edit(request: Message) -> Message:
    """The client has checked that the job's settings hold together with these changes."""
    changes, jobs = request["changes"], sweeps.members(request["id"])
    if fixed_once_begun := changes.keys() - {"title", "tags"}:
        found = status.describe(jobs)
        if not (waiting := {job["id"] for job in found if job["status"] == PENDING}):
            raise _too_late(found[0]["id"], found[0]["status"], min(fixed_once_begun))
    for record in jobs:
        late = fixed_once_begun and record.id not in waiting
        _edit(record, {key: value for key, value in changes.items() if not late or key not in fixed_once_begun})
    if records.is_sweep(request["id"]):
        sweep = sweeps.read(request["id"])
        write_json(sweeps.file(request["id"]), sweep | {"spec": sweep["spec"] | changes})
    return {"job": sweeps.describe(request["id"])}


def _too_late(job: str, state: str, key: str) -> TpiError:
    return TpiError(f"Job {job} is {state}, and its {key} can change only while it is Pending. See `tpi job rerun`.")


def _edit(record: Record, changes: Message) -> None:
    with locked(record.lock):  # The runner takes it as it begins.
        before, attempt = record.job(), record.attempts()[-1]
        job = before | {"spec": before["spec"] | changes}
        if fixed_once_begun := changes.keys() - {"title", "tags"}:
            if attempt.workers.exists():
                raise _too_late(record.id, records.RUNNING, min(fixed_once_begun))
            plan = resources.place(job["spec"], job["needs"], Descriptor.read(layout.DESCRIPTOR), record.user)["plan"]
            job["plan"] = job["plan"] | {"priority": plan["priority"]}
            if sbatch.partition(job) != sbatch.partition(before) and (slurm_id := attempt.slurm_id()):
                slurm.call("scontrol", "update", f"JobId={slurm_id}", f"Partition={sbatch.partition(job)}")
            if attempt_state.may_retry(job["spec"]) and not record.marker.exists():
                record.marker.parent.mkdir(exist_ok=True)
                write_json(record.marker, {"after": []})
        write_json(record.job_file, job)
