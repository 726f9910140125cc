"""Gathering what is known of a job: from its record, Slurm's queue and the ledger."""

import contextlib
import time
from pathlib import Path
from typing import Any

from tpi.files import DAMAGED, is_held, locked, read_json, write_json
from tpi.node import slurm
from tpi.node.jobs import attempt_state
from tpi.node.jobs.attempt_state import Evidence, Verdict
from tpi.node.jobs.records import FAILED, FINAL, Attempt, Record
from tpi.node.slurm import ledger, priorities, whole_queue
from tpi.text import LAST_TIME, timestamp

QUEUE_TIMEOUT = 4  # With the controller away, squeue retries for much longer than anyone waits for a status.
_SILENT_AFTER = 3600  # A runner that has not ended this long after Slurm ended its job never will.
_OF_AN_ATTEMPT = (*Verdict._fields, "exit_code", "slurm_id", "nodes", "started", "ended")


class Standing:
    """What is known of a job and its last attempt."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.place: int | None = None
        *earlier, self.attempt = record.attempts()
        self.earlier = [closed for attempt in earlier if (closed := read_table(attempt.closing, *_OF_AN_ATTEMPT))]
        self.evidence = Evidence({})
        self.read_record()

    def read_record(self) -> None:
        self.evidence.state = _state(self.attempt)
        self.submission = read_table(self.attempt.submission) or {}
        self.closed: dict[str, Any] | None = read_table(self.attempt.closing, *_OF_AN_ATTEMPT)

    @property
    def is_unsure(self) -> bool:
        return "status" not in self.evidence.state or bool(self.evidence.state.get("interrupted"))

    @property
    def is_settled(self) -> bool:
        """Whether the last attempt is over, and nothing that a runner still writes can count."""
        state, ended = self.evidence.state, self.evidence.ended
        has_gone = ended and ("status" in state or not state or ended["ended"] < time.time() - _SILENT_AFTER)
        return bool(self.closed or has_gone)

    @property
    def is_being_stopped(self) -> bool:
        """Whether Slurm has ended it, while its runner, which may be saving whole outputs, has yet to say how."""
        queued = self.evidence.queued
        is_there = queued is not None and queued.state == "COMPLETING" and "status" not in self.evidence.state
        return is_there and not self.closed and self.verdict().cause in ("preempted", "time_limit", "memory")

    def is_ours(self, user: str, slurm_id: str) -> bool:
        """Whether a Slurm job of this name is the last attempt. After a crash, Slurm can give an id a second time."""
        if submitted := self.submission.get("slurm_id"):
            return (user, slurm_id) == (self.record.user, submitted)
        return user == self.record.user and all(slurm_id != earlier["slurm_id"] for earlier in self.earlier)

    def close(self, verdict: Verdict) -> None:
        """With the record's lock. From then on this stands, and a runner that is still there stops."""
        last = self.as_attempt()
        write_json(self.attempt.closing, last | verdict._asdict() | {"ended": last["ended"] or timestamp(time.time())})
        self.read_record()

    def close_if_unsteady(self) -> None:
        """A controller that crashes forgets its last few seconds, and one that is slow may yet take a lost push."""
        verdict, state = self.verdict(), self.evidence.state
        may_start_again = verdict == attempt_state.SCANCELED and (not state or "status" in state)
        if not self.closed and (
            may_start_again or verdict in (attempt_state.LOST, attempt_state.CRASHED, attempt_state.NOT_QUEUED)
        ):
            with contextlib.suppress(OSError), locked(self.record.lock):
                self.read_record()
                if self.submission and not self.evidence.submitted:  # It has just been pushed again.
                    self.evidence.submitting = True
                elif not self.closed and self.verdict() == verdict:
                    self.close(verdict)

    def verdict(self) -> Verdict:
        """Of the last attempt."""
        if self.closed:
            return Verdict(self.closed["status"], self.closed["reason"], self.closed["cause"])
        return attempt_state.decide(self.evidence)

    def as_attempt(self) -> dict[str, Any]:
        verdict, state, ended = self.verdict(), self.evidence.state, self.evidence.ended or {}
        queued = self.evidence.queued
        return self.closed or {
            "attempt": self.attempt.number,
            **verdict._asdict(),
            "exit_code": state.get("exit_code") if verdict.status == state.get("status") else None,
            "slurm_id": self.submission.get("slurm_id") or ended.get("slurm_id") or (queued and queued.slurm_id),
            "nodes": state.get("nodes", []),
            "started": timestamp(state.get("started")),
            "ended": timestamp(state.get("ended") or ended.get("ended") if verdict.status in FINAL else None),
        }


def read_table(path: Path, *needed: str) -> dict[str, Any] | None:
    """None if it is missing or damaged."""
    try:
        found: dict[str, Any] = read_json(path)
        return found if found.keys() >= set(needed) else None
    except DAMAGED:
        return None


def _state(attempt: Attempt) -> dict[str, Any]:
    with contextlib.suppress(*DAMAGED):
        state = attempt.state()
        has_times = all(0 <= state.get(key, 0) < LAST_TIME for key in ("started", "ended"))
        if has_times and state.get("status", FAILED) in FINAL and isinstance(state.get("nodes", []), list):
            return state
    return {"status": FAILED, "reason": f"its record is damaged: {attempt.state_file}", "cause": "record"}


def examine(records: list[Record], *, ask_slurm: bool = True) -> list[Standing]:
    """Without `ask_slurm`, only the jobs whose runner finished."""
    # A job moves from the client to the queue to the ledger. Looking in that order cannot miss it.
    standings = {found.record.id: found for found in map(Standing, records) if ask_slurm or not found.is_unsure}
    if unsure := [found for found in standings.values() if found.is_unsure]:
        _ask_slurm(unsure)
    starts = (found.submission.get("ledger") for found in standings.values())
    start = min((each if isinstance(each, int) else 0 for each in starts), default=0)
    for entry in ledger.entries(*standings, start=start) if standings else ():
        if (found := standings.get(entry["name"])) and found.is_ours(entry["user"], entry["slurm_id"]):
            found.evidence.ended = found.evidence.ended or entry
    for found in unsure:
        found.read_record()
        with contextlib.suppress(FileNotFoundError):  # Deleted meanwhile.
            found.evidence.cancellation = found.record.cancellation()
            found.close_if_unsteady()
    return list(standings.values())


def _places() -> dict[str, int]:
    try:
        return priorities.places(whole_queue.read())
    except slurm.SlurmError:  # A status does without.
        return {}


def _ask_slurm(standings: list[Standing]) -> None:
    for found in standings:
        if not found.attempt.submission.exists():
            found.evidence.submitting = found.attempt.number > 1 or is_held(found.record.lock)
            found.evidence.submitted = found.attempt.submission.exists()
    try:
        queue = slurm.queue(timeout=QUEUE_TIMEOUT)
    except slurm.SlurmError:
        queue = None
    by_id = {found.record.id: found for found in standings}
    places = _places() if any(job.state == "PENDING" and job.name in by_id for job in queue or ()) else {}
    for found in standings:
        found.evidence.slurm_answered = queue is not None
    for job in queue or ():
        if job.name in by_id and by_id[job.name].is_ours(job.user, job.slurm_id):
            by_id[job.name].evidence.queued, by_id[job.name].place = job, places.get(job.slurm_id)
