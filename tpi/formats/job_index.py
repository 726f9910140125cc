"""`jobs/ID.json` in the client's own state: where this machine pushed a job."""

from typing import TypedDict


class IndexEntry(TypedDict):
    format: int
    cluster: str
    uuid: str
    folder: str | None  # None for a rerun of a job that was pushed from another machine.
