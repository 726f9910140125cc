"""The requests about the caller's own jobs, once they are pushed. `tpi.formats.job_verbs` has their messages."""

import json

from tpi.files import remove_tree
from tpi.formats import job_inputs, job_verbs, layout, parsing, plain_jobs
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_status import jobs_in
from tpi.formats.job_verbs import (
    CancelReply,
    CancelRequest,
    DeleteReply,
    InfoRequest,
    JobReply,
    JobRequest,
    ListingReply,
    ListingRequest,
    ListRequest,
)
from tpi.formats.wire import Message, Wire
from tpi.node.daemon import stop_requests
from tpi.node.jobs import archive_status, gc, listing, outputs, reconcile, staging, status, sweeps, team_jobs
from tpi.node.jobs.records import COMPLETED, FINAL, Record, is_sweep, require_final
from tpi.node.metering import usage
from tpi.node.plain import listing as plain_listing
from tpi.node.rpc import follow, history, job_exec, job_sources, serving
from tpi.node.rpc.serving import Handler


def _list(request: ListRequest, wire: Wire) -> None:
    others = team_jobs.others_jobs() if request.get("everyone") else []
    if request.get("plain"):
        others += plain_listing.recent(everyone=request.get("everyone", False))
    wire.send_list("jobs", listing.own_jobs() + [json.dumps(job).encode() for job in others])


def _info(request: InfoRequest) -> JobReply:
    found = sweeps.describe(request["id"])
    if request.get("cost"):
        usage.add_costs(jobs_in(found))
    if request.get("written") and "jobs" not in found:
        found = outputs.with_written(found)
    return {"job": found}


def _outputs(request: ListingRequest) -> ListingReply:
    record = Record.find(request["id"])
    job = status.describe([record])[0]
    everything, has_ended = request.get("all", False), job["status"] in FINAL
    return {"job": job, **outputs.listing(record, request["paths"], everything=everything, has_ended=has_ended)}


def _cancel(request: CancelRequest) -> CancelReply:
    before = sweeps.describe(request["id"])
    if request.get("teardown"):
        stop_requests.ask_root("teardown", id=request["id"])
    if not (active := [Record.of(job["id"]) for job in jobs_in(before) if job["status"] not in FINAL]):
        return {"job": before, "already_ended": True}
    for record in reversed(active):  # The last in the queue first, so that none starts in the place of another.
        reconcile.cancel(record, request["grace"], request.get("reason"))
    reconcile.dequeue(active)
    reconcile.advance()
    return {"job": sweeps.describe(request["id"])}


def _delete(request: JobRequest) -> DeleteReply:
    """Remove a finished job or sweep, here and from the archive. This needs no room on the disk."""
    found = sweeps.describe(request["id"])
    require_final(found)
    reconcile.note_completed([job["id"] for job in jobs_in(found) if job["status"] == COMPLETED])
    reconcile.advance()
    ids = [record.id for record in sweeps.members(request["id"])]
    staging.before_deleting(ids)
    cluster = Descriptor.read(layout.DESCRIPTOR)
    if saved := [job for job in ids if archive_status.has(cluster, found["user"], job)]:
        stop_requests.ask_root("unarchive", ids=saved)
    is_noted = "jobs" in found or sweeps.note_deleted(found)
    warnings = []
    for record in sweeps.members(request["id"]):
        reconcile.forget(record)
        trash = record.folder.rename(record.folder.with_name(gc.TRASH + record.id))
        try:
            remove_tree(trash)
        except OSError as error:  # As for what the job made with sudo. `gc` tries again.
            warnings.append(f"Part of job {record.id} stays in {trash}: {error.strerror}. Remove that with sudo.")
    if not is_noted and "jobs" not in found:  # There may be room now.
        sweeps.note_deleted(found)
    listing.forget(set(ids))
    if is_sweep(request["id"]):
        sweeps.file(request["id"]).unlink()
    stop_requests.ask_root("deleted", ids=ids)
    return {"job": found, "warnings": warnings + staging.still_kept(ids)}


def owners_only(*entries: tuple[str, Handler]) -> dict[str, Handler]:
    """As `serving.table`, for requests about one job. Each says whose the job is, if it is not the caller's."""

    def guarded(handler: Handler) -> Handler:
        def handle(message: Message, wire: Wire) -> None:
            job = parsing.checked(JobRequest, message, "The request")["id"]
            if not is_sweep(job) and not Record.of(job).folder.is_dir():
                team_jobs.require_not_another_users(job)
            handler(message, wire)

        return handle

    return {verb: guarded(handler) for verb, handler in entries}


HANDLERS = serving.table(
    serving.converse(job_verbs.LIST, _list),
    serving.answer(plain_jobs.INFO, lambda request: {"job": plain_listing.describe(request["id"])}),
    serving.answer(plain_jobs.CANCEL, lambda request: plain_listing.cancel(request["id"])),
    serving.converse(job_verbs.CONNECT, job_exec.connect),
    serving.answer(job_verbs.ADVANCE, lambda _: {"queued": reconcile.advance()}),
    serving.answer(job_inputs.CHECK_SOURCES, job_sources.check),
    serving.answer(job_verbs.COLLECT, gc.collect),
    serving.answer(job_verbs.DESCRIPTOR, lambda _: {"descriptor": parsing.read(object, layout.DESCRIPTOR)}),
) | owners_only(
    serving.converse(job_verbs.FOLLOW, follow.follow),
    serving.converse(job_verbs.FETCH, outputs.fetch),
    serving.answer(job_verbs.INFO, _info),
    serving.answer(job_verbs.OUTPUTS, _outputs),
    serving.answer(job_verbs.CANCEL, _cancel),
    serving.answer(job_verbs.DELETE, _delete),
    serving.answer(job_verbs.SETTINGS, history.settings),
    serving.answer(job_verbs.SOURCE, history.source),
    serving.answer(job_verbs.EDIT, history.edit),
    serving.answer(job_verbs.REPLICAS, job_exec.replicas),
)
