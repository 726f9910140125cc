"""`cluster/associations.json`: who may run jobs, and within which limits. The deploys write it before Slurm starts."""

from typing import TypedDict

from tpi.formats.descriptor import Scheduling


class Roster(TypedDict):
    cluster: str
    users: list[str]
    scheduling: Scheduling
    most_jobs: int | None  # That one user may have in the queue.
