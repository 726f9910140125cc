"""Running backups and restores as systemd units, one at a time, so that none depends on its client's connection."""

import json
import logging
import os
import re
import subprocess
import time
from pathlib import Path
from typing import Literal, TypedDict

from tpi.errors import BadInput, TpiError
from tpi.files import locked, remove_tree, write_atomic, write_json
from tpi.formats import layout, parsing
from tpi.formats.backup import Backup, BackupRequest, Progress, RestoreRequest, UserRestore
from tpi.formats.descriptor import Descriptor
from tpi.node import PROTOCOL
from tpi.node.backup import UNIT_SETTINGS, Say, new_id, restore, save, status

log = logging.getLogger(__name__)

_ANSWER_WITHIN = 20

Request = BackupRequest | RestoreRequest


class _Kind(TypedDict):
    task: Literal["backup", "restore"]


class TaskProgress(Progress, total=False):
    """That of a backup or of a restore."""

    result: Backup | dict[str, UserRestore]


def _require_root() -> None:
    if os.geteuid():
        raise TpiError("Only an admin can back up or restore a cluster.")


def checked_request(data: object) -> Request:
    _require_root()
    source = "The request for a backup or a restore"
    if parsing.checked(_Kind, data, source)["task"] == "restore":
        return parsing.checked(RestoreRequest, data, source)
    return parsing.checked(BackupRequest, data, source)


def _file(task: str, part: str) -> Path:
    _require_root()
    if not re.fullmatch(r"b-[0-9a-f]{12}", task):
        raise BadInput(f"'{task}' is not the id of a backup or a restore.")
    return layout.BACKUP_TASKS / f"{task}.{part}"


def _is_active(task: str) -> bool:
    return subprocess.run(["systemctl", "is-active", "--quiet", f"tpi-backup-{task}"]).returncode == 0


def start(request: Request) -> None:
    """Start the unit for a request, unless it has been started already."""
    task = request["id"]
    if _file(task, "progress").exists() or _is_active(task):
        return
    layout.BACKUP_TASKS.mkdir(mode=0o700, exist_ok=True)
    write_atomic(_file(task, "request"), json.dumps(request), mode=0o600, durable=False)
    options = [f"--unit=tpi-backup-{task}", *(f"--property={each}" for each in UNIT_SETTINGS.values())]
    command = ["systemd-run", "--quiet", "--collect", *options, layout.COMMAND, str(PROTOCOL), "backup", task]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        _file(task, "request").unlink()
        raise TpiError(f"systemd did not start it: {done.stderr.strip()}")


def progress(task: str, known_lines: int) -> TaskProgress:
    """How far a task is, once it has more lines than the client knows, has ended, or has been silent for a while."""
    file, deadline = _file(task, "progress"), time.monotonic() + _ANSWER_WITHIN
    while True:
        is_active = _is_active(task)  # Asked first, so that one which ends meanwhile is not taken to be cut off.
        found = parsing.read(TaskProgress, file) or TaskProgress(said=[])
        if "result" in found or "failure" in found:
            return found
        if not is_active:
            return found | {"failure": "It was cut off on the cluster. Run the same again to go on."}
        if len(found["said"]) > known_lines or time.monotonic() > deadline:
            return found
        time.sleep(0.5)


def run(task: str) -> None:
    """Carry out a request, as the unit that `start` has made."""
    file, state = _file(task, "request"), TaskProgress(said=[])
    request = checked_request(parsing.loads(object, file.read_bytes(), file))

    def publish() -> None:
        write_json(_file(task, "progress"), state, durable=False)

    def say(line: str) -> None:
        state["said"].append(line)
        publish()

    publish()
    file.unlink()  # It may have a password.
    if status.is_busy():
        say("Waiting for the backup or restore that is under way.")
    try:
        with locked(status.LOCK):
            state["result"] = _carry_out(request, _prepare(), say)
    except (TpiError, OSError) as error:
        log.error("%s", error)
        state["failure"] = str(error)
    publish()


def _carry_out(request: Request, cluster: Descriptor, say: Say) -> Backup | dict[str, UserRestore]:
    if layout.STOPPING.exists():
        raise TpiError(f"'{cluster.id}' is stopping. Run this again after `tpi cluster start {cluster.id}`.")
    if request["task"] == "restore":
        return restore.restore(cluster, request, say)
    return save.save(cluster, request["id"], say, verify_all=request["verify_all"])


def _prepare() -> Descriptor:
    """Clear away what an earlier task has left. Call it with the lock, which shows that that one is over."""
    cluster = Descriptor.read(layout.DESCRIPTOR)
    if not cluster.backup:
        raise TpiError(f"'{cluster.id}' has yet to be given its `backup`. See `tpi cluster info {cluster.id}`.")
    layout.BACKUP.mkdir(mode=0o700, exist_ok=True)
    remove_tree(restore.STAGING)
    if status.read(cluster)["running"]:
        status.note(cluster, {"running": False, "error": status.CUT_OFF})
    return cluster


def run_if_due() -> None:
    """Make a backup if the schedule asks for one. The timer calls this."""
    layout.BACKUP_TASKS.mkdir(mode=0o700, exist_ok=True)
    with locked(status.LOCK):
        cluster = _prepare()
        is_due = status.is_due(status.read(cluster), cluster.backup_schedule["every"], time.time())
        if is_due and not layout.STOPPING.exists():
            for user, why in save.save(cluster, new_id(), log.info)["troubles"].items():
                log.warning("The backup lacks files of %s: %s", user, why)
