"""What a node has yet to upload to its buckets, and who is using its mounts."""

from typing import TypedDict

from tpi.formats.storage_descriptor import Mount

# The content of `layout.UNSENT`/NODE: the first few paths that the node has yet to upload.
UnsentPaths = list[str]
# Those of each node that has any.
UnsentByNode = dict[str, UnsentPaths]
# A file in a spool's `deleted/`: the key to delete, and the size and time of the version to delete, if that is known.
DeleteNote = tuple[str, tuple[int, int] | None]


class UnsentUploadsReply(TypedDict):
    """To `unsent-uploads`."""

    unsent: UnsentByNode


class MountUsersRequest(TypedDict):
    """`mount-users`, to root on any node."""

    mounts: list[Mount]


class MountUsersReply(TypedDict):
    users: dict[str, list[str]]  # For each mount's id, its users in words.


class UploadReport(TypedDict):
    """A mount's answer to the question of how far it is with one user's changes."""

    left: list[str]  # The first keys that are still to be uploaded or deleted.
    failing: bool  # They have been failing for longer than anyone waits.
    progress: list[int] | None  # Changes for as long as uploads get on.
    finished: float  # When the last change of this user's reached the bucket.
