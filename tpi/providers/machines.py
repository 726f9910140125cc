"""The power of a cluster's nodes. It is runtime state, and never an input of Pulumi's."""

import abc
from collections.abc import Callable, Sequence

from tpi.formats.descriptor import Descriptor
from tpi.formats.providers import Site
from tpi.formats.resource_types import Software
from tpi.text import Say


class Machines(abc.ABC):
    """One cluster's machines, found by its UUID. Every method is safe to call twice, and touches no other cluster."""

    # Whether a stop may give up workers for good, and their disks with them, as it does with interrupted spot ones.
    may_release_workers = False

    @abc.abstractmethod
    def running(self, nodes: Sequence[str] = ()) -> dict[str, bool]:
        """For each node that exists, whether it is powered on. A provider that cannot see takes `nodes` to be."""

    @abc.abstractmethod
    def stop(self, nodes: Sequence[str]) -> None:
        """Returns once they are off. Their disks stay."""

    @abc.abstractmethod
    def start(self, nodes: Sequence[str]) -> None:
        """Returns once they are on, which may be before they answer SSH."""

    @abc.abstractmethod
    def reboot(self, cluster: Descriptor, node: str) -> None:
        """Returns once the node has gone down."""

    @abc.abstractmethod
    def discard(self, node: str) -> None:
        """Remove a machine, so that an update that refreshes makes another."""

    @abc.abstractmethod
    def sweep(self) -> None:
        """Remove all that carries the cluster's UUID. This is the last step of a destroy."""

    def require_power(self) -> None:
        """Raise unless tpi can stop, start and discard these machines."""

    def require_stoppable(self) -> None:
        """Raise unless they can be stopped now, before any job is ended for that."""
        self.require_power()

    def require_right_place(self, cluster: Descriptor) -> None:
        """When no node is found: raise if that may be because this person's settings lead somewhere else."""

    def hold(self, node: str) -> None:
        """Make a node that is off refuse jobs, and all but admins' logins, until an update has configured it."""

    def system_of(self, software: Software, *, may_fetch: bool) -> str | None:
        """The id of the system in an image whose name does not tell, if it can be seen.

        Without `may_fetch`, nothing is pulled, and no pod or machine is made.
        """
        return None

    def prepare(self, software: Software) -> None:
        """Get an image ready, or refuse it, before any node is drained for its sake."""

    def stop_reason(self, login: str) -> str:
        """The JSON that the login node published as the cluster stopped itself, or nothing."""
        return ""

    def serve_wakes(self, cluster: Descriptor) -> None:
        """Make sure that something starts sleeping workers on request, if the login node cannot do that itself."""

    def keep_stopped(self, cluster: Descriptor, keep: Sequence[str], say: Say) -> None:
        """After a stop: keep the provider from starting nodes by itself. Those in `keep` must not lose their disks."""

    def interrupted(self, cluster: Descriptor, say: Say) -> list[str]:
        """Before a start: the workers that only the provider can start."""
        return []

    def released(self, cluster: Descriptor) -> list[str]:
        """The workers that a stop has given up, and that an update has to launch again. Ask only if none is lost."""
        return []

    def forget_released(self) -> None:
        """They have been launched again."""


class Census:
    """Answers `running` for many clusters, in one moment of time."""

    def __init__(self, machines: Callable[[str, Site], Machines]) -> None:
        self._machines = machines

    def running(self, uuid: str, site: Site, nodes: Sequence[str]) -> dict[str, bool]:
        return self._machines(uuid, site).running(nodes)
