"""The run-time side of an `ssh` cluster. tpi has no hand on these machines' power."""

from collections.abc import Sequence

from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.providers import reboot
from tpi.providers.machines import Machines


class SshMachines(Machines):
    def running(self, nodes: Sequence[str] = ()) -> dict[str, bool]:
        return dict.fromkeys(nodes, True)

    def require_power(self) -> None:
        raise TpiError(
            "tpi cannot switch the machines of an `ssh` cluster off or on, or get others. `tpi cluster drain` keeps "
            "jobs off a node, and `tpi cluster replace NODE --host HOST` puts another machine in its place."
        )

    def stop(self, nodes: Sequence[str]) -> None:
        self.require_power()

    def start(self, nodes: Sequence[str]) -> None:
        self.require_power()

    def discard(self, node: str) -> None:
        self.require_power()

    def reboot(self, cluster: Descriptor, node: str) -> None:
        reboot.over_ssh(cluster, node)

    def sweep(self) -> None:
        """The inventory does this, since it knows the machines."""
