"""Noting in a new record what its job takes from other jobs. Every push loads this, so it imports little."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path

from tpi import text
from tpi.errors import BadInput, TpiError
from tpi.files import parents, write_atomic
from tpi.formats import manifest
from tpi.formats.job_record import JobRecord
from tpi.formats.job_verbs import PushRequest
from tpi.node.jobs.records import Record


def with_awaited(request: PushRequest, after: list[str]) -> list[str]:
    """All the jobs that a push waits for."""
    order = request.get("order")
    if set(request["spec"].get("inputs", {}).values()) != set(order["sources"] if order else ()):
        raise TpiError("The push has `inputs` that the cluster was not asked to check.")
    return list(dict.fromkeys(after + order["awaited"])) if order else after


def added_to(job: JobRecord, request: PushRequest) -> JobRecord:
    job, order = job.copy(), request.get("order")
    if order and order["sources"]:
        job["sources"] = order["sources"]
    if order and job["id"] in order["resumed"]:
        job["resumes"] = order["resumed"][job["id"]]
    return job


def mark(draft: Record, job: JobRecord, push: Path) -> None:
    """Have a job staged, if it needs that. `push` is a folder that the jobs of its push share."""
    if "sources" not in job and "resumes" not in job:
        return
    (lock := push / "stage.lock").touch()
    try:
        os.link(lock, draft.staging)
    except OSError as error:
        if error.errno != errno.EMLINK:
            raise
        write_atomic(lock, "", durable=False)  # EFS allows fewer links than a sweep has jobs. The rest share another.
        os.link(lock, draft.staging)


def displaced(manifest_file: Path, paths: dict[str, str]) -> Iterator[str]:
    """What a snapshot has at or below these paths of inputs. Raises BadInput if a file or symlink is above one."""
    above = {parent: path for path in paths for parent in parents(path)}
    for entry in manifest.read(manifest_file):
        if entry.path in above and entry.kind != manifest.FOLDER:
            raise BadInput(
                f"inputs: {text.path(above[entry.path])}: the project's {text.path(entry.path)} is a "
                f"{'file' if entry.is_file else 'symlink'}, and not a folder. Give the input another path."
            )
        if not paths.keys().isdisjoint([entry.path, *parents(entry.path)]):
            yield entry.path


def make_way(request: PushRequest, manifest_file: Path) -> None:
    """Take out of a rerun's snapshot what is at the paths of its inputs. A push has left that out by itself."""
    if not (paths := request["spec"].get("inputs")) or not (taken := set(displaced(manifest_file, paths))):
        return
    if not request.get("rerun_of"):
        raise TpiError(f"The upload has {text.path(min(taken))}, where an input goes. Add it to `ignore`.")
    kept = (entry for entry in manifest.read(manifest_file) if entry.path not in taken)
    write_atomic(manifest_file, "".join(entry.to_line() for entry in kept))
