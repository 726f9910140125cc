"""What a node stores and reports of drift in who can get in, and in Slurm's running settings."""

from typing import NotRequired, TypedDict

from tpi.formats.wire import Empty, Verb

FORMAT = 1


class Grants(TypedDict):
    """`layout.ACCEPTED`, and the same from before an update that is under way."""

    format: int
    grants: list[tuple[str, str, str, str]]  # Each is a `tpi.node.drift.grants.Grant`.


Partition = dict[str, str]  # Its fields, as `scontrol show partition` gives them.


class Partitions(TypedDict):
    """`partitions.json` in `layout.STAMPS`: Slurm's partitions as they were when it had just read its settings."""

    format: int
    settings: str  # The SHA-256 of that slurm.conf.
    nodes: NotRequired[str]  # And of the nodes that the controller had.
    partitions: dict[str, Partition]


class DriftReport(TypedDict):
    """What `tpi-node drift access` and `drift slurm` print. Each item is a sentence."""

    drift: list[str]  # An update repairs these.
    left: list[str]  # It does not repair these.


class AccessDriftReply(TypedDict):
    found: list[str]


ACCESS_DRIFT = Verb("access-drift", Empty, AccessDriftReply)


class AcceptAccessRequest(TypedDict):
    shown: list[str]  # Those of `found` that a person has seen, and accepts.


ACCEPT_ACCESS = Verb("accept-access", AcceptAccessRequest, Empty)
