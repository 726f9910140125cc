"""The messages with which `tpi doctor` measures the bandwidth between two nodes.

The client sends `bandwidth-receive` to one node, which replies with `Listening`. It passes that on to the other node
in `bandwidth-send`. Over TCP the receiver then gives the `Measurement`, and over RDMA the sender does.
"""

from typing import NotRequired, TypedDict


class FabricPort(TypedDict):
    """An RDMA port, as the reply to `check` lists the active ones."""

    device: str
    number: int
    active: bool
    gbits: float  # Its rate, a second.


class ReceiveRequest(TypedDict, total=False):
    """It names one of the node's RDMA ports, or is empty for TCP."""

    device: str
    number: int


class Listening(TypedDict):
    port: int
    token: NotRequired[str]  # Over TCP: in hex, what each of the sender's streams must begin with.


class SendRequest(ReceiveRequest, Listening):
    to: str  # The receiver's address.


class Measurement(TypedDict, total=False):
    """Empty from the sender over TCP."""

    gbits: float  # A second.
