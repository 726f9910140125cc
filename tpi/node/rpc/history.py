"""What a job ran, and changing what may be changed of it."""

from tpi.errors import TpiError
from tpi.files import locked, write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_record import SettingsChanges, SweepRecord
from tpi.formats.job_verbs import EditRequest, JobReply, ListingReply, ListingRequest, SettingsReply, SettingsRequest
from tpi.node import slurm
from tpi.node.jobs import attempt_state, installed, job_secrets, outputs, records, sbatch, status, sweeps
from tpi.node.jobs.records import PENDING, Record
from tpi.node.slurm import resources

_ONLY_WHILE_PENDING = {"framework", "priority"}


def settings(request: SettingsRequest) -> SettingsReply:
    name = request["id"]
    pushed = sweeps.read(name, SweepRecord) if records.is_sweep(name) else Record.find(name).job()
    record = sweeps.members(name)[0]
    if not request.get("for_rerun"):
        return {"spec": pushed["spec"], "versions": installed.versions_of(record)}
    kept = job_secrets.in_old_snapshot(record)
    paths = job_secrets.paths_of(record) or list(kept)
    return {"spec": pushed["spec"], "credential_files": paths, "has_copies": bool(kept)}


def source(request: ListingRequest) -> ListingReply:
    """List a job's snapshot."""
    record = sweeps.members(request["id"])[0]
    reply: ListingReply = {**outputs.snapshot_listing(record, request["paths"]), "job": status.describe([record])[0]}
    if (withheld := job_secrets.paths_of(record)) is not None:
        reply["screened"], reply["credential_files"] = True, withheld
    return reply


def edit(request: EditRequest) -> JobReply:
    """Change a job, or each of a sweep's. The client has checked that the settings hold together with these changes."""
    changes, jobs = request["changes"], sweeps.members(request["id"])
    begun: set[str] = set()
    if keys := _ONLY_WHILE_PENDING.intersection(changes):
        found = status.describe(jobs)
        if not (pending := {job["id"] for job in found if job["status"] == PENDING}):
            raise _too_late(found[0]["id"], found[0]["status"], min(keys))
        begun = {record.id for record in jobs} - pending
    labels = changes.copy()
    labels.pop("framework", None)
    labels.pop("priority", None)
    for record in jobs:
        _edit(record, labels if record.id in begun else changes)
    if records.is_sweep(request["id"]):
        sweep = sweeps.read(request["id"], SweepRecord)
        sweep["spec"] = {**sweep["spec"], **changes}
        write_json(sweeps.file(request["id"]), sweep)
    return {"job": sweeps.describe(request["id"])}


def _too_late(job: str, state: str, key: str) -> TpiError:
    return TpiError(f"Job {job} is {state}, and its {key} can change only while it is Pending. See `tpi job rerun`.")


def _edit(record: Record, changes: SettingsChanges) -> None:
    with locked(record.lock):  # The runner takes it as it begins.
        job, attempt = record.job(), record.attempts()[-1]
        partition = sbatch.partition(job)
        job["spec"] = {**job["spec"], **changes}
        if keys := _ONLY_WHILE_PENDING.intersection(changes):
            if attempt.workers.exists():
                raise _too_late(record.id, records.RUNNING, min(keys))
            plan = resources.place(job["spec"], job["needs"], Descriptor.read(layout.DESCRIPTOR), record.user)["plan"]
            job["plan"]["priority"] = plan["priority"]
            if sbatch.partition(job) != partition and (slurm_id := attempt.slurm_id()):
                slurm.call("scontrol", "update", f"JobId={slurm_id}", f"Partition={sbatch.partition(job)}")
            if attempt_state.may_retry(job["spec"]) and not record.marker.exists():
                record.mark_open([])
        write_json(record.job_file, job)
