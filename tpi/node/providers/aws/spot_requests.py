"""Keeping EC2 from starting the spot workers of a stopped cluster. The client and the login node both do it.

A worker that its owner has stopped stays so. One that EC2 has interrupted is started again when there is capacity, and
can be neither stopped nor started meanwhile. Only cancelling its request prevents that, which terminates it. The state
`disabled` covers both cases, so the request's status decides.
"""

import time
from collections.abc import Collection
from typing import NamedTuple, Protocol

from tpi.errors import TpiError

RELEASED_TAG = "tpi:released"  # On the login node, while workers that were given up have yet to be launched again.
LIVE = ("open", "active", "disabled")
SETTLED_WITHIN = 1200  # The largest machines take many minutes to stop.
LOOK_EVERY = 5


class Request(NamedTuple):
    """A persistent spot request."""

    id: str
    state: str
    status: str

    @property
    def will_restart(self) -> bool:
        """Whether EC2 would start its instance again. Ask only of one that is not `active`."""
        return (self.state, self.status) != ("disabled", "instance-stopped-by-user")


class Instance(NamedTuple):
    id: str
    node: str
    state: str
    request: str | None


class Ec2(Protocol):
    """The calls that `release` needs, on what carries one cluster's UUID. Client and node each implement them."""

    def requests(self) -> list[Request]:
        """Those that are persistent and live."""

    def instances(self) -> list[Instance]:
        """Those that have not been terminated."""

    def stop(self, instance: str) -> None: ...

    def mark_released(self, instance: str) -> None: ...

    def end(self, request: str) -> None:
        """Cancel it, and terminate what it has launched."""


def release(ec2: Ec2, login: str, keep: Collection[str]) -> list[str]:
    """Once the workers have been told to stop, give up those that EC2 would start again. Gives their names.

    Those in `keep` have something on their disk. They halt themselves when they find the cluster stopped.
    """
    released, ended, deadline = [], set[str](), time.monotonic() + SETTLED_WITHIN
    while requests := [request for request in ec2.requests() if request.id not in ended]:
        instances, settled = ec2.instances(), True
        for request in requests:
            # There is none if EC2 has launched another in place of one that was terminated. That has no tags.
            instance = next((each for each in instances if each.request == request.id), None)
            if instance and instance.node == login:
                continue
            if instance and (request.state == "active" or instance.state != "stopped"):
                if time.monotonic() < deadline:
                    _try_to_stop(ec2, instance)
                    settled = False
                    continue
            elif instance and not request.will_restart:
                continue
            if instance and (instance.node in keep or instance.state == "stopping"):
                continue
            for jumphost in (each for each in instances if each.node == login):
                ec2.mark_released(jumphost.id)
            ec2.end(request.id)
            ended.add(request.id)
            if instance:
                released.append(instance.node)
        if settled:
            break
        time.sleep(LOOK_EVERY)
    return sorted(released)


def _try_to_stop(ec2: Ec2, instance: Instance) -> None:
    """EC2 refuses one that it has just interrupted. The next look shows that."""
    try:
        if instance.state == "running":
            ec2.stop(instance.id)
    except TpiError as error:
        if not getattr(error, "code", "").startswith("Incorrect"):  # The client's AwsError and the node's have one.
            raise
