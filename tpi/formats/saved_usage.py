"""What the client keeps in a workspace's `usage/` folder, so that it knows the cost of what is off or gone."""

from typing import NotRequired, TypedDict

from tpi.formats.usage import Reading, Span


class SavedReading(Reading):
    """`usage/UUID.json`: the last reading of a cluster. A destroy of one that is stopped adds these keys."""

    words: NotRequired[object]  # Its StopReason. Empty or absent if it did not stop itself.
    ends: NotRequired[list[float | None]]  # The fields of `tpi.clusters.standing_charges.Ends`.


class StorageReading(TypedDict):
    """What some storage has cost. Its destroy leaves one in `usage/storage/UUID.json`."""

    id: str
    uuid: str
    spans: list[Span]
