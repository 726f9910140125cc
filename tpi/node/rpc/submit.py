"""Receiving a push and queueing its jobs. Pushing the same id again never makes a second job."""

import concurrent.futures
import errno
import os
import shutil
import stat
import time
from pathlib import Path

from tpi import __version__, text
from tpi.errors import MAKE_ROOM, BadInput, NotFound, TpiError
from tpi.files import locked, remove_tree, sync, write_atomic, write_json
from tpi.formats import image_reference, layout, manifest
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_record import JobRecord, Origin, Plan, Settings, SweepRecord, Upload
from tpi.formats.job_record_parts import WithOrigin
from tpi.formats.job_status import SweepMember, jobs_in
from tpi.formats.job_verbs import PUSH, ManifestPart, PushAccepted, PushRequest, PushResult, Wanted
from tpi.formats.wire import Wire
from tpi.node import slurm
from tpi.node.daemon import stop_requests
from tpi.node.environments import preflight
from tpi.node.jobs import (
    attempt_state,
    early_copy,
    incoming,
    installed,
    job_secrets,
    orders,
    reconcile,
    records,
    sbatch,
    sweeps,
    upload_cache,
)
from tpi.node.jobs.job_secrets import SecretFile
from tpi.node.jobs.records import COMPLETED, FINAL, Attempt, Record
from tpi.node.rpc import serving
from tpi.node.slurm import resources

_SPARE = 1 << 20  # Bytes that a push leaves for the records of jobs that are running.
_AT_ONCE = 4


def push(request: PushRequest, wire: Wire) -> None:
    """Receive a job, a sweep or a rerun, and queue it. `job_verbs.PUSH` describes the conversation."""
    user, cluster, spec = records.current_user(), Descriptor.read(layout.DESCRIPTOR), request["spec"]
    # A client that lost the last reply pushes again. To refuse that would say that the job is not queued.
    ids = [member["id"] for member in request.get("members", [])] or [request["id"]]
    is_queued = all(Attempt(Record.of(job), 1).submission.exists() for job in ids)
    if not is_queued:
        stop_requests.require_open()
        if request.get("teardown"):
            stop_requests.ask_root("check-teardown", id=request["id"])
    placed = resources.place(spec, request["needs"], cluster, user)
    awaited = [] if is_queued else orders.with_awaited(request, _awaited(spec["after"], cluster.id))
    wire.send(PushAccepted(resources=placed["resources"], plan=placed["plan"], guards_secrets=True, expands_env=True))

    cache = upload_cache.Cache(user)
    with cache.in_use():
        staging = cache.new_staging()
        try:
            manifest_file = staging / "manifest"
            end = {} if request.get("rerun_of") else upload_cache.receive_manifest(wire, manifest_file)
            files = _manifest(request, end, cache, manifest_file)
            orders.make_way(request, manifest_file)
            if not (upload := _snapshot(request, wire, cache, manifest_file, None if is_queued else placed["plan"])):
                return
            if not is_queued:
                preflight.check(request, manifest_file, cache, files or ())
            job: JobRecord = {
                "format": records.FORMAT,
                "tpi_version": __version__,
                "cluster": cluster.id,
                "spec": spec,
                "needs": request["needs"],
                "resources": placed["resources"],
                "plan": placed["plan"],
                "placeholder_gpus": cluster.placeholder_gpus,
                "upload": upload,
                "rerun_of": request.get("rerun_of"),
                "teardown": request.get("teardown", False),
                "id": request["id"],
                "created": time.time(),
            }
            if origin := _origin(request, end):
                job["origin"] = origin
            if files is not None:
                job["credential_files"] = sorted(files)
            if request.get("fresh"):
                job["fresh"] = True
            elif job["rerun_of"]:
                write_json(staging / "pinned", installed.steps_of(sweeps.members(job["rerun_of"])))
            job_secrets.stage(staging, request["secrets"], files or {})
            _queue(request, job, staging, awaited)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    if request.get("teardown"):
        try:
            stop_requests.ask_root("teardown", id=request["id"])
        except TpiError as error:
            raise TpiError(f"{request['id']} is queued, but the cluster will stay up after it. {error}") from None
    if awaited or "order" in request:  # They may have ended during the upload.
        reconcile.advance()
    wire.send(PushResult(upload=upload))
    if not (is_queued or awaited or "order" in request or request.get("members")):
        early_copy.start(Record.of(request["id"]))


def _awaited(after: list[str], cluster: str) -> list[str]:
    """The jobs that have yet to complete."""
    try:
        named = list(map(sweeps.describe, after))
    except NotFound as error:
        raise BadInput(f"after: {error} A job can wait only for your own jobs on '{cluster}'.") from None
    jobs = [job for found in named for job in jobs_in(found)]
    for each in (*jobs, *named):
        if each["status"] in FINAL and each["status"] != COMPLETED:
            raise BadInput(f"after: {each['id']} ended as {each['status']}, so this one would never run.")
    return [job["id"] for job in jobs if job["status"] != COMPLETED]


def _origin(request: PushRequest, end: ManifestPart) -> Origin | None:
    earlier = request.get("rerun_of")
    return sweeps.members(earlier)[0].read(WithOrigin).get("origin") if earlier else end.get("origin")


def _manifest(
    request: PushRequest, end: ManifestPart, cache: upload_cache.Cache, manifest_file: Path
) -> dict[str, SecretFile] | None:
    """Get the manifest. Gives the credential files, or None if the client is one that does not set them apart."""
    earlier = request.get("rerun_of")
    sent = (request if earlier else end).get("credential_files")
    files = None if sent is None else job_secrets.decode(sent)
    if not earlier:
        return files
    record = sweeps.members(earlier)[0]
    if lacking := sorted(set(job_secrets.paths_of(record) or ()).difference(files or ())):
        raise TpiError(
            f"{earlier} had credential files, which are not kept: {text.some(map(text.path, lacking))}. "
            f"Install tpi {__version__}, whose rerun sends them again, or push the job's folder."
        )
    if files is None or not (old := job_secrets.in_old_snapshot(record)):
        shutil.copyfile(record.manifest, manifest_file)
        return files
    for path, entry in old.items():
        if path not in files and cache.has(entry.size, entry.digest):
            content = Path(cache.path(entry.digest)).read_bytes()
            files[path] = SecretFile(content, entry.kind == manifest.PROGRAM, entry.mtime_ns)
    with manifest_file.open("w") as file:
        file.writelines(entry.to_line() for entry in manifest.read(record.manifest) if entry.path not in files)
    return files


def _snapshot(
    request: PushRequest, wire: Wire, cache: upload_cache.Cache, manifest_file: Path, plan: Plan | None
) -> Upload | None:
    """Get all that the manifest lists. Gives what was uploaded, or None if the client has to start over."""
    earlier, image = request.get("rerun_of"), (plan["image"] if plan else None) or ""
    lacking, total, has_image = cache.survey(manifest_file, image)
    upload = Upload(files=len(lacking), size=sum(size for _, size, _ in lacking))
    if earlier and lacking:
        raise TpiError(f"The snapshot of {earlier} has lost {text.count(len(lacking), 'file')}. Push its folder again.")
    if image_reference.is_archive(image) and not image.startswith("/") and not has_image:
        raise BadInput(f"image: {image} is not among the project's files. Is it left out by `ignore`?")
    receiver = incoming.Receiver(cache, lacking, manifest_file.parent)
    with receiver.resuming() as begun:
        if plan:
            to_come = upload["size"] - sum(size for _, size in begun)
            _require_room(to_come + total * _copies(request["spec"], plan["nodes"][0]), manifest_file)
        if not earlier:
            wire.send(Wanted(**upload, batches=True, begun=begun), _bitmap([number for number, _, _ in lacking]))
            if changed := receiver.receive(wire):
                wire.send(PushResult(changed=changed[:100]))
                return None
    sync(manifest_file)
    return upload


def _copies(spec: Settings, nodes: int) -> int:
    """How many copies of its files a job needs. Ranks that cooperate have one folder, and a tar file of it."""
    return nodes if spec["framework"] in ("simple", "deployment") else min(nodes, 2)


def _require_room(size: int, place: Path) -> None:
    needed, free = size + _SPARE, shutil.disk_usage(place).free
    if needed > free:
        raise TpiError(f"The job needs {text.size(needed)} on the cluster, which has {text.size(free)}. {MAKE_ROOM}")


def _bitmap(numbers: list[int]) -> bytes:
    bits = bytearray(numbers[-1] // 8 + 1 if numbers else 0)
    for number in numbers:
        bits[number // 8] |= 1 << number % 8
    return bytes(bits)


def _queue(request: PushRequest, job: JobRecord, staging: Path, awaited: list[str]) -> None:
    if not (members := request.get("members")):
        _commit(orders.added_to(job, request), staging, awaited)
        return

    def commit(member: SweepMember) -> None:
        own: JobRecord = {
            **job,
            "id": member["id"],
            "created": time.time(),
            "spec": {**job["spec"], "sweep": {}, "env": job["spec"]["env"] | member["values"]},
            "sweep": {"id": request["id"], "values": member["values"]},
        }
        _commit(orders.added_to(own, request), staging, awaited)

    sweep = SweepRecord(format=records.FORMAT, spec=job["spec"], jobs=[member["id"] for member in members])
    write_json(sweeps.file(request["id"]), sweep)
    with locked(sweeps.file(request["id"])):
        try:
            commit(members[0])  # What Slurm refuses of one, it refuses of all.
        except TpiError:
            sweeps.file(request["id"]).unlink()
            raise
        try:
            with concurrent.futures.ThreadPoolExecutor(_AT_ONCE) as pool:
                list(pool.map(commit, members[1:]))
        except (TpiError, OSError) as error:
            raise TpiError(f"Only part of the sweep was queued: see `tpi job info {request['id']}`. {error}") from None


def _commit(job: JobRecord, staging: Path, awaited: list[str]) -> None:
    """Put a job's record in place and submit it, or finish what an earlier push of this id began."""
    draft, record = Record(staging / job["id"]), Record.of(job["id"])
    Attempt(draft, 1).folder.mkdir(parents=True)
    _link_once(staging / "manifest", draft.manifest)
    if (staging / "pinned").exists():
        _link_once(staging / "pinned", draft.pinned)
    write_json(draft.job_file, job)
    orders.mark(draft, job, staging)
    with locked(draft.lock):  # Taken before the record can be seen, so that it never looks abandoned.
        try:
            draft.folder.rename(record.folder)
        except OSError:
            if not record.folder.is_dir():
                raise
        else:
            sync(record.folder.parent)
            _submit(record, job, staging, awaited)
            return
    with locked(record.lock):
        if not sbatch.submitted(first := Attempt(record, 1)):
            if first.closed_file.exists():
                raise TpiError(f"Job {record.id} has Failed: {attempt_state.NOT_QUEUED.reason}.")
            _submit(record, record.job(), staging, awaited)


def _link_once(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError as error:
        if error.errno != errno.EMLINK:  # EFS allows a file fewer links than a sweep can have jobs.
            raise
        write_atomic(target, source.read_bytes(), mode=stat.S_IMODE(source.stat().st_mode))


def _submit(record: Record, job: JobRecord, staging: Path, awaited: list[str]) -> None:
    try:
        secrets = job_secrets.staged(staging, record)
        is_held = bool(awaited) or record.staging.exists()
        if is_held or secrets or attempt_state.may_retry(job["spec"]):
            record.mark_open(awaited)
        for source, target in secrets.items():
            target.parent.mkdir(mode=0o700, exist_ok=True)
            _link_once(source, target)
        options = ["--hold"] if is_held else []
        sbatch.submit(Attempt(record, 1), job, *options)
    except (slurm.SlurmError, OSError):
        # Slurm may have taken the job even so. Without its record it cannot run, so the error is true.
        reconcile.forget(record)
        remove_tree(record.folder)
        raise


HANDLERS = serving.table(serving.converse(PUSH, push))
