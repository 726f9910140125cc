"""A job's timeline: what its coordinators noted, and what the rest of its record shows.

The rest covers what no runner could note, such as the loss of its node.
"""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tpi import text
from tpi.files import json_lines
from tpi.node.jobs import records
from tpi.node.jobs.masking import Masker
from tpi.node.jobs.records import CANCELING, FINAL, PENDING, RUNNING, Attempt, Record
from tpi.text import timestamp

STATUS, PLACEMENT, COMMAND, RETRY, WARNING, FAULT, NOTE = KINDS = (
    "status",
    "placement",
    "command",
    "retry",
    "warning",
    "fault",
    "note",
)
MOST = 1000  # Of an attempt. A service may restart without end.
_LONGEST = 2000

Event = dict[str, Any]


class Writer:
    def __init__(self, file: Path, nodes: list[str], masker: Masker) -> None:
        self._file, self._nodes, self._masker, self._count = file, nodes, masker, 0

    def note(self, kind: str, message: str, worker: int | None = None) -> None:
        """A full disk costs the job only the event."""
        self._count += 1
        if self._count == MOST:
            kind, message, worker = (
                NOTE,
                f"This attempt has had {MOST:,} events. Of the rest, only faults are noted.",
                None,
            )
        elif self._count > MOST and kind != FAULT:
            return
        message = self._masker.text(message)
        event = {"format": records.FORMAT, "at": time.time(), "kind": kind, "message": message[:_LONGEST]}
        event |= {"worker": worker, "node": None if worker is None else self._nodes[worker]}
        with contextlib.suppress(OSError), self._file.open("a") as file:
            file.write(json.dumps(event) + "\n")


def sentence(words: str) -> str:
    return words[:1].upper() + words[1:].rstrip(".") + "."


def _event(name: str, when: str | None, kind: str, message: str, attempt: int | None = None, **rest: Any) -> Event:
    """`id` stays the same from one reading to the next."""
    common = {"id": name, "time": when, "kind": kind, "message": message, "attempt": attempt}
    return common | {"status": None, "worker": None, "node": None} | rest


def _ending(of: dict[str, Any]) -> str:
    return str(of["status"]) + (f": {of['reason']}." if of["reason"] else ".")


def _of_attempt(job: dict[str, Any], attempt: dict[str, Any], record: Record | None) -> Iterator[Event]:
    number, started, ended = attempt["attempt"], attempt["started"], attempt["ended"]
    if started:
        known_as = f", as Slurm's job {attempt['slurm_id']}" if attempt["slurm_id"] else ""
        placed = f"Placed on {text.some(attempt['nodes'], 8)}{known_as}."
        yield _event(f"{number}/placed", started, PLACEMENT, placed, number)
        yield _event(f"{number}/running", started, STATUS, f"{RUNNING}.", number, status=RUNNING)
    noted = list(json_lines(Attempt(record, number).events)) if record else []
    for line, each in enumerate(noted):
        where = {"worker": each["worker"], "node": each["node"]}
        yield _event(f"{number}/{line}", timestamp(each["at"]), each["kind"], each["message"], number, **where)
    if attempt["status"] not in FINAL:
        return
    if attempt["cause"] == "node" and not any(each["kind"] == FAULT for each in noted):
        yield _event(f"{number}/fault", ended, FAULT, sentence(attempt["reason"] or "its node failed"), number)
    if attempt is not job["attempts"][-1] or job["status"] == PENDING:
        again = f"Attempt {number} ended as {_ending(attempt)} Attempt {number + 1} follows."
        yield _event(f"{number}/retry", ended, RETRY, again, number, status=PENDING)


def timeline(job: dict[str, Any], record: Record | None) -> list[Event]:
    """Oldest first. `job` is as `status.summary` gives it."""
    cluster = (job.get("restored") or job)["cluster"]
    queued = f"{PENDING}: queued on '{cluster}'" + f", after {text.some(job['after'])}" * bool(job["after"])
    events = [_event("queued", job["created"], STATUS, f"{queued}.", status=PENDING)]
    for attempt in job["attempts"]:
        events += _of_attempt(job, attempt, record)
    if requested := timestamp(((record and record.cancellation()) or {}).get("requested")):
        place = next((n for n, event in enumerate(events) if (event["time"] or "") > requested), len(events))
        events.insert(place, _event("cancel", requested, STATUS, f"{CANCELING}.", status=CANCELING))
    if job["status"] in FINAL:
        last, told = job["attempts"][-1]["attempt"], {event["message"] for event in events}
        for number, warning in enumerate(job["warnings"]):
            events += [_event(f"warning/{number}", job["ended"], WARNING, warning, last)] * (
                warning[:_LONGEST] not in told
            )
        if (saved := job["outputs"]) and saved["files"]:
            amount = f"Saved {text.count(saved['files'], 'output')} ({text.size(saved['size'])})."
            events.append(_event("outputs", job["ended"], NOTE, amount, last))
        events.append(_event("ended", job["ended"], STATUS, _ending(job), last, status=job["status"]))
    for before, event in zip(events, events[1:], strict=False):  # noqa: RUF007
        event["time"] = event["time"] or before["time"]
    return events
