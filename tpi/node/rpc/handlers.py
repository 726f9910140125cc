"""The requests that a client can make of `tpi-node`. Each runs as the user who logged in."""

import contextlib
import json
import os
import time

from tpi.errors import TpiError
from tpi.files import DAMAGED, remove_tree
from tpi.formats import layout, parsing
from tpi.formats.descriptor import Descriptor
from tpi.formats.wire import Message, Wire
from tpi.node.daemon import stop_requests
from tpi.node.jobs import archive_status, gc, listing, outputs, reconcile, sweeps, team_jobs
from tpi.node.jobs.records import COMPLETED, FINAL, Record, is_sweep, require_final
from tpi.node.metering import usage
from tpi.node.rpc import follow, history, job_exec, submit
from tpi.node.rpc.serving import Handler, replying


def _descriptor(_: Message) -> Message:
    return {"descriptor": parsing.read(object, layout.DESCRIPTOR)}


def _list(request: Message, wire: Wire) -> None:
    others = [json.dumps(job).encode() for job in team_jobs.others_jobs()] if request.get("everyone") else []
    wire.send_list("jobs", listing.own_jobs() + others)


def _info(request: Message) -> Message:
    found = sweeps.describe(request["id"])
    if request.get("cost"):
        usage.add_costs(found.get("jobs", [found]))
    return {"job": outputs.with_written(found) if request.get("written") and "jobs" not in found else found}


def _tags(_: Message) -> Message:
    tags = {}
    for record in Record.all():
        with contextlib.suppress(TpiError, *DAMAGED):
            tags[record.id] = record.job()["spec"]["tags"]
    return {"tags": {job: its for job, its in tags.items() if its}}


def _usage(_: Message) -> Message:
    from tpi.node.jobs import maintenance

    return {"usage": usage.read(_tags({})["tags"]) if os.getuid() else maintenance.usage_of_all()}


def _outputs(request: Message) -> Message:
    job, record = _info(request)["job"], Record.find(request["id"])
    everything, has_ended = bool(request.get("all")), job["status"] in FINAL
    return {"job": job} | outputs.listing(record, request["paths"], everything=everything, has_ended=has_ended)


def _tidy(_: Message) -> Message:
    from tpi.node.runner import local_disk

    local_disk.tidy()
    return {}


def _cancel(request: Message) -> Message:
    before = _info(request)["job"]
    if request.get("teardown"):
        stop_requests.ask_root("teardown", id=request["id"])
    if not (active := [job for job in before.get("jobs", [before]) if job["status"] not in FINAL]):
        return {"job": before, "already_ended": True}
    for job in reversed(active):  # The last in the queue first, so that none starts in the place of another.
        reconcile.cancel(Record.of(job["id"]), request["grace"], request.get("reason"))
    reconcile.dequeue([Record.of(job["id"]) for job in active])
    reconcile.advance()
    return _info(request)


def _delete(request: Message) -> Message:
    """Needs no room on the disk."""
    found = _info(request)["job"]
    require_final(found)
    reconcile.note_completed([job["id"] for job in found.get("jobs", [found]) if job["status"] == COMPLETED])
    reconcile.advance()
    ids = [record.id for record in sweeps.members(request["id"])]
    cluster = Descriptor.read(layout.DESCRIPTOR)
    if saved := [job for job in ids if archive_status.has(cluster, found["user"], job)]:
        stop_requests.ask_root("unarchive", ids=saved)
    is_noted = not found.get("sweep") or sweeps.note_deleted(found)
    left = []
    for record in sweeps.members(request["id"]):
        reconcile.forget(record)
        trash = record.folder.rename(record.folder.with_name(gc.TRASH + record.id))
        try:
            remove_tree(trash)
        except OSError as error:  # As for what the job made with sudo. `collect` tries again.
            left.append(f"Part of job {record.id} stays in {trash}: {error.strerror}. Remove that with sudo.")
    if not is_noted:  # There may be room now.
        sweeps.note_deleted(found)
    listing.forget(set(ids))
    if is_sweep(request["id"]):
        sweeps.file(request["id"]).unlink()
    stop_requests.ask_root("deleted", ids=ids)
    return {"job": found, "warnings": left}


def _put(request: Message, wire: Wire) -> None:
    """To a bucket's mount, a copy ends once the files are in the bucket."""
    from tpi.node.rpc import volume_files
    from tpi.node.storage import bucket_uploads

    def finish() -> None:
        for mount in bucket_uploads.mounts():
            if str(mount.path) == request["root"] and (left := bucket_uploads.flush_one(mount, began, lambda: True)):
                raise TpiError(f"{left[0]} has yet to reach the bucket. The login node keeps it, and goes on trying.")

    began = time.time()
    os.umask(layout.USERS_UMASK)
    volume_files.put(request, wire, finish)


def _of_a_job(handler: Handler) -> Handler:
    """Say whose a job is, if it is not the caller's."""

    def checked(request: Message, wire: Wire) -> None:
        if not is_sweep(request["id"]) and not Record.of(request["id"]).folder.is_dir():
            team_jobs.refuse_anothers(request["id"])
        handler(request, wire)

    return checked


_HANDLERS: dict[str, Handler] = {
    "push": submit.push,
    "descriptor": replying(_descriptor),
    "list": _list,
    "tags": replying(_tags),
    "usage": replying(_usage),
    "advance": replying(lambda _: {"queued": reconcile.advance()}),
    "collect": replying(gc.collect),
    "tidy": replying(_tidy),
    "connect": job_exec.connect,
    "volume-put": _put,
    "follow": _of_a_job(follow.follow),
    "fetch": _of_a_job(outputs.fetch),
    "info": _of_a_job(replying(_info)),
    "outputs": _of_a_job(replying(_outputs)),
    "cancel": _of_a_job(replying(_cancel)),
    "delete": _of_a_job(replying(_delete)),
    "settings": _of_a_job(replying(history.settings)),
    "source": _of_a_job(replying(history.source)),
    "edit": _of_a_job(replying(history.edit)),
    "replicas": _of_a_job(replying(job_exec.replicas)),
}


def handler_of(verb: str) -> Handler | None:
    if verb in _HANDLERS:
        return _HANDLERS[verb]
    if verb in ("events", "workers", "metrics"):
        from tpi.node.rpc import monitoring

        answers = {"events": monitoring.timeline, "workers": monitoring.workers, "metrics": monitoring.history}
        return _of_a_job(replying(answers[verb]))
    if verb.startswith("backup-"):
        from tpi.node.backup import tasks

        return tasks.HANDLERS.get(verb)
    from tpi.node.rpc import operators, volume_files

    if handler := (operators.HANDLERS | volume_files.HANDLERS).get(verb):
        return handler
    from tpi.node.rpc import cluster_status, edit_checks
    from tpi.node.system.drift import commands

    return (cluster_status.HANDLERS | edit_checks.HANDLERS | commands.HANDLERS).get(verb)
