"""Gathering what is known of a job: from its record, Slurm's queue and the ledger."""

import logging
import time

from tpi.files import is_held, locked, write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_record import AttemptState, AttemptSummary
from tpi.formats.parsing import Damaged
from tpi.node import slurm
from tpi.node.jobs import attempt_state
from tpi.node.jobs.attempt_state import Evidence, Outcome
from tpi.node.jobs.records import FAILED, FINAL, Attempt, Record
from tpi.node.slurm import ledger, priorities, whole_queue
from tpi.text import LAST_TIME, timestamp

log = logging.getLogger(__name__)

QUEUE_TIMEOUT = 4  # With the controller away, squeue retries for much longer than anyone waits for a status.
_SILENT_AFTER = 3600  # A runner that has not ended this long after Slurm ended its job never will.


class JobState:
    """What is known of a job and its last attempt."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.place: int | None = None  # In the queue.
        *earlier, self.attempt = record.attempts()
        self.earlier = [closed for attempt in earlier if (closed := attempt.closed())]
        self.evidence = Evidence({})
        self.read_record()

    def read_record(self) -> None:
        self.evidence.state = _state(self.attempt)
        self.submission = self.attempt.read_submission()
        self.closed = self.attempt.closed()

    @property
    def needs_slurm(self) -> bool:
        """Whether it takes Slurm to tell the status, since the runner has not finished or was interrupted."""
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
        return is_there and not self.closed and self.outcome().cause in ("preempted", "time_limit", "memory")

    def is_ours(self, user: str, slurm_id: str) -> bool:
        """Whether a Slurm job of this name is the last attempt. After a crash, Slurm can give an id a second time."""
        if self.submission:
            return (user, slurm_id) == (self.record.user, self.submission["slurm_id"])
        return user == self.record.user and all(slurm_id != earlier["slurm_id"] for earlier in self.earlier)

    def close(self, outcome: Outcome) -> None:
        """Make this outcome final, which stops a runner that is still there. Call it with the record's lock."""
        last = self.as_attempt().copy()
        last["status"], last["reason"], last["cause"] = outcome
        last["ended"] = last["ended"] or timestamp(time.time())
        write_json(self.attempt.closed_file, last)
        self.read_record()

    def close_if_slurm_may_forget(self) -> None:
        """Close an attempt whose final status could otherwise change.

        A controller that crashes forgets its last few seconds, and one that is slow may yet take a lost push.
        """
        outcome, state = self.outcome(), self.evidence.state
        may_start_again = outcome == attempt_state.SCANCELED and (not state or "status" in state)
        is_lost = outcome in (attempt_state.LOST, attempt_state.CRASHED, attempt_state.NOT_QUEUED)
        if self.closed or not (may_start_again or is_lost):
            return
        try:
            with locked(self.record.lock):
                self.read_record()
                if self.submission and not self.evidence.submitted:  # It has just been pushed again.
                    self.evidence.submitting = True
                elif not self.closed and self.outcome() == outcome:
                    self.close(outcome)
        except OSError as error:  # The disk is full, say. The next look tries again.
            log.warning("Cannot close the last attempt of %s: %s", self.record.id, error)

    def outcome(self) -> Outcome:
        """The status of the last attempt."""
        if self.closed:
            return Outcome(self.closed["status"], self.closed["reason"], self.closed["cause"])
        return attempt_state.decide(self.evidence)

    def as_attempt(self) -> AttemptSummary:
        """The last attempt, as a job's status shows it."""
        if self.closed:
            return self.closed
        outcome, state, entry = self.outcome(), self.evidence.state, self.evidence.ended
        ended = state.get("ended") or (entry["ended"] if entry else None)
        return {
            "attempt": self.attempt.number,
            "status": outcome.status,
            "reason": outcome.reason,
            "cause": outcome.cause,
            "exit_code": state.get("exit_code") if outcome.status == state.get("status") else None,
            "slurm_id": self._slurm_id(),
            "nodes": state.get("nodes", []),
            "started": timestamp(state.get("started")),
            "ended": timestamp(ended) if outcome.status in FINAL else None,
        }

    def _slurm_id(self) -> str | None:
        if known := self.submission or self.evidence.ended:
            return known["slurm_id"]
        return self.evidence.queued.slurm_id if self.evidence.queued else None


def _state(attempt: Attempt) -> AttemptState:
    """What the runner wrote, or a failure if that is damaged."""
    damaged = AttemptState(status=FAILED, reason=f"its record is damaged: {attempt.state_file}", cause="record")
    try:
        state = attempt.state()
    except Damaged:
        return damaged
    has_times = 0 <= state.get("started", 0) < LAST_TIME and 0 <= state.get("ended", 0) < LAST_TIME
    return state if has_times and state.get("status", FAILED) in FINAL else damaged


def examine(records: list[Record], *, ask_slurm: bool = True) -> list[JobState]:
    """The state of each of these jobs. Without `ask_slurm`, only of those whose runner has finished."""
    # A job moves from the client to the queue to the ledger. Looking in that order cannot miss it.
    states = {found.record.id: found for found in map(JobState, records) if ask_slurm or not found.needs_slurm}
    if not states:
        return []
    if unsure := [found for found in states.values() if found.needs_slurm]:
        _ask_slurm(unsure)
    start = min(found.submission.get("ledger", 0) if found.submission else 0 for found in states.values())
    for entry in ledger.entries(*states, start=start):
        if (found := states.get(entry["name"])) and found.is_ours(entry["user"], entry["slurm_id"]):
            found.evidence.ended = found.evidence.ended or entry
    for found in unsure:
        found.read_record()
        try:
            found.evidence.cancellation = found.record.cancellation()
        except FileNotFoundError:  # Deleted meanwhile.
            continue
        found.close_if_slurm_may_forget()
    return list(states.values())


def _everyones_jobs() -> list[slurm.Queued]:
    try:
        return whole_queue.read()
    except slurm.SlurmError:  # A status does without its place.
        return []


def _teams_with_limits() -> set[str]:
    cluster = Descriptor.read_if_present(layout.DESCRIPTOR)
    teams = cluster.scheduling.get("teams", {}) if cluster else {}
    return {name for name, team in teams.items() if "gpus" in team}


def _ask_slurm(states: list[JobState]) -> None:
    for found in states:
        if not found.attempt.submission.exists():
            found.evidence.submitting = found.attempt.number > 1 or is_held(found.record.lock)
            found.evidence.submitted = found.attempt.submission.exists()
    try:
        queue = slurm.queue(timeout=QUEUE_TIMEOUT)
    except slurm.SlurmError:
        queue = None
    by_id = {found.record.id: found for found in states}
    everyones = _everyones_jobs() if any(job.state == "PENDING" and job.name in by_id for job in queue or ()) else []
    places, overtaken = priorities.places(everyones), priorities.overtakers(everyones)
    limited = _teams_with_limits() if any(job.reason.startswith("Assoc") for job in queue or ()) else set()
    for found in states:
        found.evidence.slurm_answered = queue is not None
    for job in queue or ():
        if job.name in by_id and by_id[job.name].is_ours(job.user, job.slurm_id):
            by_id[job.name].evidence.queued, by_id[job.name].place = job, places.get(job.slurm_id)
            by_id[job.name].evidence.is_overtaken = job.slurm_id in overtaken
            by_id[job.name].evidence.has_team_limit = job.account in limited
