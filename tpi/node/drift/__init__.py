"""Drift that the deploys cannot see: who can get in, and what keeps Slurm from running jobs."""

from collections.abc import Callable
from typing import NamedTuple


class Finding(NamedTuple):
    """One thing that was changed by hand."""

    description: str
    repair: Callable[[], object] | None = None
    remedy: str = ""  # What a person can do about one that has no `repair`.

    def __str__(self) -> str:
        return self.description if self.repair else f"{self.description}. Not repaired: {self.remedy}"
