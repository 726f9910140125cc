"""What the installs of one worker share. The runner and the hooks are different processes, so it is kept in a file."""

import contextlib
import json
import logging
from pathlib import Path
from typing import TypedDict

from tpi.files import write_atomic, write_json
from tpi.formats import parsing
from tpi.formats.installed import Installed, Steps
from tpi.node.environments import packages
from tpi.node.environments.store import Saved
from tpi.node.jobs import installed
from tpi.node.jobs.records import Attempt, Record

log = logging.getLogger(__name__)


class State(TypedDict):
    record: str  # The job's folder.
    attempt: int
    rank: int
    push: str  # The id of the job, or of its sweep.
    fresh: bool
    steps: Steps  # Those made so far.
    copy_of: str | None  # The saved environment that the job's began as.
    stamp: int  # When it last was just that.
    files: int  # How many it had then, less those of the job's own projects.
    is_known: bool  # False once it has had an install that was not saved.
    has_synced: bool  # With uv.
    link: str | None  # The project's `.venv`, if this worker has made that a link to it.
    conda_name: str | None


class Context:
    """`prefix` is the job's environment, and `folder` has the hooks."""

    def __init__(self, scratch: Path, state: State | None = None) -> None:
        self.scratch, self.prefix, self.folder = scratch, scratch / "venv", scratch / "hooks"
        self._file = self.folder / "state.json"
        self.state = state or parsing.loads(State, self._file.read_bytes(), self._file)
        self.attempt = Attempt(Record(Path(self.state["record"])), self.state["attempt"])

    def write(self) -> None:
        write_json(self._file, self.state, durable=False)

    def copy_of(self) -> Saved | None:
        with contextlib.suppress(FileNotFoundError):  # It has been removed meanwhile.
            return Saved(Path(self.state["copy_of"])) if self.state["copy_of"] else None
        return None

    def give_back(self) -> None:
        """Return the job's environment to the store, if it came from there."""
        if saved := self.copy_of():
            try:
                saved.give_back(self.prefix, self.state["stamp"])
            except OSError as error:
                log.info("An environment was not given back: %s", error)
        self.state["copy_of"] = None

    def record_versions(self) -> None:
        if self.state["rank"] == 0:
            found = packages.of(self.prefix)
            python = packages.python_version(self.prefix, found)
            record(self.attempt, Installed(python=python, packages=found, steps=self.state["steps"]))


def record(attempt: Attempt, found: Installed) -> None:
    try:
        write_atomic(attempt.installed, installed.without_secrets(json.dumps(found), attempt.record), durable=False)
    except OSError as error:  # A full disk must not fail the job.
        log.warning("What %s installed was not recorded: %s", attempt.record.id, error)
