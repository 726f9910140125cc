"""What `list` and `info` show of a stack of any kind."""

from typing import TypedDict


class StackInfo(TypedDict):
    id: str
    status: str
    reason: str | None  # Why it has that status, and whatever else is wrong with it.


def join_reasons(*reasons: str | None) -> str | None:
    """One `reason` from several, of which any may be None."""
    return "; ".join(filter(None, reasons)) or None
