"""Cutting a waiting job's time to its owner's limit, and giving it back if that is raised before the job starts."""

import json
from collections.abc import Collection

from tpi.files import write_if_changed
from tpi.formats import layout, parsing

FILE = layout.STAMPS / "time-cuts.json"


class TimeCuts:
    """All times are in minutes, and 0 stands for no limit."""

    def __init__(self, queued: Collection[str]) -> None:
        """`queued` has Slurm's ids of all jobs. Any other is forgotten."""
        stored = parsing.read(dict[str, list[int]], FILE) or {}
        # For each job, the time that it asked for, and then those that it was given.
        self._times = {slurm_id: stored[slurm_id] for slurm_id in stored.keys() & queued}

    def due(self, slurm_id: str, has: int, most: int) -> int:
        """The time that a job should have. One that anyone has set by hand counts as asked for."""
        times = self._times.get(slurm_id, [])
        if has not in times:
            times = [has]
        due = min(filter(None, (times[0], most)), default=0)
        if due not in times:
            self._times[slurm_id] = [*times, due]
        return due

    def save(self) -> None:
        write_if_changed(FILE, json.dumps(self._times, sort_keys=True))
