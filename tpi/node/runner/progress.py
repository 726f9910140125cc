"""What the coordinator writes for others to read: the attempt's `state.json` and its timeline of events."""

import logging

from tpi.files import locked, write_json
from tpi.formats.job_record import AttemptState
from tpi.node.jobs import events, job_secrets, records
from tpi.node.jobs.records import Attempt
from tpi.node.tolerated import Tolerated

log = logging.getLogger(__name__)


class Progress:
    """Secrets are masked in all that it writes. Changes made to `state` itself are written with the next."""

    def __init__(self, attempt: Attempt, nodes: list[str]) -> None:
        self.state: AttemptState = {"format": records.FORMAT, "nodes": nodes, "warnings": []}
        self._attempt = attempt
        self._masker = job_secrets.masker_of(attempt.record)
        self._events = events.Writer(attempt.events, nodes, self._masker)
        self._noted: set[str] = set()
        self._publishing = Tolerated(log, f"The state of {attempt.record.id} was not written", OSError)

    def publish(self, changes: AttemptState) -> None:
        """Change the state and write it. A full disk does not stop the job."""
        self.state |= changes
        with self._publishing:
            write_json(self._attempt.state_file, self._masked_state(), durable=False)

    def write_final(self) -> None:
        """Write the state for the last time, durably."""
        with locked(self._attempt.record.lock):
            write_json(self._attempt.state_file, self._masked_state())

    def note(self, kind: str, message: str, worker: int | None = None) -> None:
        """Add an event to the timeline."""
        self._events.note(kind, message, worker)

    def note_once(self, kind: str, message: str) -> None:
        """For what every worker reports."""
        if message not in self._noted:
            self._noted.add(message)
            self.note(kind, message)

    def warn(self, warning: str, worker: int | None = None) -> None:
        """Add a warning to both the timeline and the state, unless they have it."""
        if warning not in self.state["warnings"]:
            self.note(events.WARNING, warning, worker)
            self.publish({"warnings": [*self.state["warnings"], warning]})

    def _masked_state(self) -> AttemptState:
        """Only what may quote a secret is masked: a status or a node's name has to stay as it is."""
        state, mask = self.state.copy(), self._masker.all_in
        state["warnings"] = mask(state["warnings"])
        if "reason" in state:
            state["reason"] = mask(state["reason"])
        if "doing" in state:
            state["doing"] = mask(state["doing"])
        if "failed_command" in state:
            state["failed_command"] = mask(state["failed_command"])
        if "outputs" in state:
            state["outputs"] = mask(state["outputs"])
        return state
