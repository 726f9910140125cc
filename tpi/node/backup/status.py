"""How a cluster's backups stand. Any user may know, so this names no file."""

import time
from typing import Any

from tpi import text
from tpi.files import is_held, read_json, write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.node.backup import FORMAT

LOCK = layout.BACKUP_TASKS / "lock"  # Held by the one backup or restore that runs.
CUT_OFF = "it was cut off"
_RETRY_AFTER = 3600
_OVERDUE_AFTER = 1.5  # Intervals.

Status = dict[str, Any]


def read(cluster: Descriptor) -> Status:
    """`last` is the latest backup's time, and `began` the latest try's, which `error` is about once it has ended."""
    assert cluster.backup
    bucket, found = cluster.backup["uuid"], read_json(layout.BACKUP_STATUS)
    if found and found["bucket"] == bucket:
        return dict(found)
    return {"format": FORMAT, "bucket": bucket, "last": None, "began": None, "running": False, "error": None}


def note(cluster: Descriptor, **changes: Any) -> None:
    write_json(layout.BACKUP_STATUS, read(cluster) | changes)


def is_busy() -> bool:
    """Whether a backup or a restore is under way. Only root can tell."""
    return is_held(LOCK)


def is_due(status: Status, every: float | None, now: float) -> bool:
    if not every:
        return False
    if status["began"] is None or status["error"] == CUT_OFF:
        return True
    has_failed = status["last"] != status["began"]
    return bool(now >= status["began"] + (_RETRY_AFTER if has_failed else every))


def summary(cluster: Descriptor) -> dict[str, Any] | None:
    """As `tpi cluster info` shows it."""
    if not cluster.backup:
        return None
    status, every = read(cluster), cluster.backup_schedule["every"]
    since = status["last"] or (layout.BACKUP_TIMER.stat().st_mtime if layout.BACKUP_TIMER.exists() else 0)
    return {
        "last": text.timestamp(status["last"]),
        "running": status["running"],
        "error": status["error"],
        "overdue": bool(every and time.time() > since + every * _OVERDUE_AFTER),
    }


def trouble(shown: dict[str, Any]) -> str | None:
    """Of a summary, to follow 'The backup'."""
    if shown["error"]:
        return f"failed: {shown['error'].rstrip('.')}"
    return "is overdue" if shown["overdue"] else None
