"""Looking for what is up under the name of a stack that a plan would create, and keeping the answer for `apply`."""

import logging

from tpi.clusters import orphans
from tpi.errors import TpiError
from tpi.plan.comparison import Comparison
from tpi.plan.records import Entry

log = logging.getLogger(__name__)


class Namesakes:
    """A provider may take seconds to answer, so each is asked once, by the plan."""

    def __init__(self) -> None:
        self._notes: dict[str, list[str]] = {}  # For each stack whose name is free.
        self._failures: dict[str, TpiError] = {}

    def add_to(self, entry: Entry, comparison: Comparison) -> None:
        """Refuse a new stack that is up already. A provider that cannot be asked is no reason for a plan to refuse."""
        name = entry["id"]
        stack, spec = comparison.state.get(name), comparison.new_spec(name)
        if entry["change"] != "create" or entry["refused"] or not spec or (stack and stack.identity):
            return
        try:
            self._notes[name] = orphans.require_none(comparison.workspace, name, spec)
        except orphans.AlreadyUp as error:
            entry["refused"].append(str(error))
        except TpiError as error:
            log.warning("Cannot tell whether '%s' is up already: %s", name, error)
            self._failures[name] = error

    def require_answer(self, name: str) -> list[str]:
        """What to say of other workspaces' stacks of this name. Raises if its provider could not be asked."""
        if name in self._failures:
            raise self._failures[name]
        return self._notes.get(name, [])

    def variables_for(self, name: str) -> dict[str, str]:
        """For a stack's update, so that the program does not look again."""
        return {orphans.SAME_NAME: name} if name in self._notes else {}
