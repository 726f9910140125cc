"""What lets a login node on AWS stop and start its cluster's machines."""

from typing import TypedDict


class Controller(TypedDict):
    """`layout.CONTROLLER`, for root on the login node."""

    region: str
    role: str  # The ARN of the controller's role.
    token: str  # The external id, without which the role cannot be taken.
