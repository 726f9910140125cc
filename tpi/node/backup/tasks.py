"""Backups and restores run as systemd units, one at a time, so that none depends on its client's connection."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tpi.errors import BadInput, TpiError
from tpi.files import locked, read_json, remove_tree, write_atomic, write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.wire import Message
from tpi.node import PROTOCOL
from tpi.node.backup import (
    JOB_NOTES,
    UNIT_SETTINGS,
    Say,
    adopt,
    compare,
    new_id,
    restore,
    save,
    status,
    survey,
)
from tpi.node.rpc.serving import Handler, replying

_ANSWER_WITHIN = 20


def _file(task: str, part: str) -> Path:
    if os.geteuid():
        raise TpiError("Only an admin can back up or restore a cluster.")
    if not re.fullmatch(r"b-[0-9a-f]{12}", task):
        raise BadInput(f"'{task}' is not the id of a backup or a restore.")
    return layout.BACKUP_TASKS / f"{task}.{part}"


def _is_active(task: str) -> bool:
    return subprocess.run(["systemctl", "is-active", "--quiet", f"tpi-backup-{task}"]).returncode == 0


def _start(request: Message) -> Message:
    """Asking twice starts one."""
    task, progress = request["id"], _file(request["id"], "progress")
    if not progress.exists() and not _is_active(task):
        layout.BACKUP_TASKS.mkdir(mode=0o700, exist_ok=True)
        write_atomic(_file(task, "request"), json.dumps(request), mode=0o600, durable=False)
        options = [f"--unit=tpi-backup-{task}", *(f"--property={each}" for each in UNIT_SETTINGS.values())]
        command = ["systemd-run", "--quiet", "--collect", *options, layout.COMMAND, str(PROTOCOL), "backup", task]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            _file(task, "request").unlink()
            raise TpiError(f"systemd did not start it: {done.stderr.strip()}")
    return {}


def _progress(request: Message) -> Message:
    """What it has `said`, once that is more than the client has `heard`. At its end, its `result` or `failure`."""
    task, deadline = request["id"], time.monotonic() + _ANSWER_WITHIN
    file = _file(task, "progress")
    while True:
        is_active, found = _is_active(task), read_json(file) or {"said": []}
        if found.keys() & {"result", "failure"}:
            return dict(found)
        if not is_active:
            return found | {"failure": "It was cut off on the cluster. Run the same again to go on."}
        if len(found["said"]) > request["heard"] or time.monotonic() > deadline:
            return dict(found)
        time.sleep(0.5)


def _run(task: str) -> None:
    request, progress = read_json(_file(task, "request")), dict[str, Any](said=[])

    def say(line: str) -> None:
        progress["said"].append(line)
        write_json(_file(task, "progress"), progress, durable=False)

    write_json(_file(task, "progress"), progress, durable=False)
    _file(task, "request").unlink()  # It may have a password.
    if status.is_busy():
        say("Waiting for the backup or restore that is under way.")
    try:
        with locked(status.LOCK):
            progress["result"] = _do(request, _prepare(), say)
    except (TpiError, OSError) as error:
        print(error)
        progress["failure"] = str(error)
    write_json(_file(task, "progress"), progress, durable=False)


def _do(request: Message, cluster: Descriptor, say: Say) -> Message:
    if layout.CLOSING.exists():
        raise TpiError(f"'{cluster.id}' is stopping. Run this again after `tpi cluster start {cluster.id}`.")
    if request["task"] == "restore":
        return restore.restore(cluster, request, say)
    return save.save(cluster, request["id"], say, verify_all=request["verify_all"])


def _prepare() -> Descriptor:
    """With the lock, so whatever an earlier task left is over."""
    if not (cluster := Descriptor.read(layout.DESCRIPTOR)).backup:
        raise TpiError(f"'{cluster.id}' has yet to be given its `backup`. See `tpi cluster info {cluster.id}`.")
    layout.BACKUP.mkdir(mode=0o700, exist_ok=True)
    remove_tree(restore.STAGING)
    if status.read(cluster)["running"]:
        status.note(cluster, running=False, error=status.CUT_OFF)
    return cluster


def _run_if_due() -> None:
    layout.BACKUP_TASKS.mkdir(mode=0o700, exist_ok=True)
    with locked(status.LOCK):
        cluster = _prepare()
        is_due = status.is_due(status.read(cluster), cluster.backup_schedule["every"], time.time())
        if is_due and not layout.CLOSING.exists():
            for user, trouble in save.save(cluster, new_id(), print)["troubles"].items():
                print(f"{user}: {trouble}")


def main(verb: str, arguments: list[str]) -> None:
    """`backup` is root's, with a task's id or from the timer. It has each user's own process do the others."""
    if verb == "backup" and arguments:
        _run(*arguments)
    elif verb == "backup":
        _run_if_due()
    elif verb == "backup-survey":
        print(json.dumps(survey.survey(*arguments)))
    elif verb == "backup-compare":
        print(json.dumps(compare.compare(arguments[0], json.loads(arguments[1]), sys.stdin.buffer)))
    else:  # The user has no other way to these folders than the descriptors.
        jobs, notes = (Path(f"/proc/self/fd/{descriptor}") for descriptor in arguments[:2])
        print(json.dumps(adopt.adopt(jobs, read_json(notes / Path(JOB_NOTES).name), json.loads(arguments[2]))))


HANDLERS: dict[str, Handler] = {"backup-start": replying(_start), "backup-progress": replying(_progress)}
