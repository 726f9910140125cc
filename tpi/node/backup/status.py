"""How a cluster's backups stand. Any user may know, so this names no file."""

import time
from typing import TypedDict

from tpi import text
from tpi.files import is_held, write_json
from tpi.formats import layout, parsing
from tpi.formats.backup import FORMAT, BackupStatus, BackupSummary
from tpi.formats.descriptor import Descriptor

LOCK = layout.BACKUP_TASKS / "lock"  # Held by the one backup or restore that runs.
CUT_OFF = "it was cut off"
_RETRY_AFTER = 3600
_OVERDUE_AFTER = 1.5  # Intervals.


class _Changes(TypedDict, total=False):
    last: float | None
    began: float | None
    running: bool
    error: str | None


def read(cluster: Descriptor) -> BackupStatus:
    """The status of a cluster that has a bucket for backups. It begins anew with another bucket."""
    assert cluster.backup
    bucket, stored = cluster.backup["uuid"], parsing.read(BackupStatus, layout.BACKUP_STATUS)
    if stored and stored["bucket"] == bucket:
        return stored
    return {"format": FORMAT, "bucket": bucket, "last": None, "began": None, "running": False, "error": None}


def note(cluster: Descriptor, changes: _Changes) -> None:
    write_json(layout.BACKUP_STATUS, {**read(cluster), **changes})


def is_busy() -> bool:
    """Whether a backup or a restore is under way. Only root can tell."""
    return is_held(LOCK)


def is_due(status: BackupStatus, every: float | None, now: float) -> bool:
    if not every:
        return False
    if status["began"] is None or status["error"] == CUT_OFF:
        return True
    has_failed = status["last"] != status["began"]
    return now >= status["began"] + (_RETRY_AFTER if has_failed else every)


def summary(cluster: Descriptor) -> BackupSummary | None:
    """None for a cluster that has no backups."""
    if not cluster.backup:
        return None
    status, every = read(cluster), cluster.backup_schedule["every"]
    since = status["last"] or 0
    if not since and layout.BACKUP_TIMER.exists():
        since = layout.BACKUP_TIMER.stat().st_mtime
    return {
        "last": text.timestamp(status["last"]),
        "running": status["running"],
        "error": status["error"],
        "overdue": bool(every and time.time() > since + every * _OVERDUE_AFTER),
    }


def describe_problem(shown: BackupSummary) -> str | None:
    """What is wrong, if anything, in words that follow 'The backup'."""
    if shown["error"]:
        return f"failed: {shown['error'].rstrip('.')}"
    return "is overdue" if shown["overdue"] else None
