"""The run-time side of an `ssh` cluster. tpi has no hand on these machines' power."""

import contextlib
import time
from collections.abc import Sequence

from tpi.errors import TpiError, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.remote import hosts, keys, ssh

GO_DOWN_WITHIN = 600

_BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


class SshMachines:
    def running(self, nodes: Sequence[str] = ()) -> dict[str, bool]:
        return dict.fromkeys(nodes, True)

    def hold(self, node: str) -> None:
        pass

    def prepare(self, software: dict[str, str]) -> None:
        pass

    def require_power(self) -> None:
        raise TpiError(
            "tpi cannot switch the machines of an `ssh` cluster off or on, or get others. `tpi cluster drain` keeps "
            "jobs off a node, and `tpi cluster replace NODE --host HOST` puts another machine in its place."
        )

    def require_stoppable(self) -> None:
        self.require_power()

    def stop(self, nodes: Sequence[str]) -> None:
        self.require_power()

    def start(self, nodes: Sequence[str]) -> None:
        self.require_power()

    def last_words(self, login: str) -> str:
        return ""

    def discard(self, node: str) -> None:
        self.require_power()

    def reboot(self, cluster: Descriptor, node: str) -> None:
        route = ssh.Route(cluster, keys.as_admin(cluster))
        before = hosts.run(
            route,
            f"{_BOOT_ID}; systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1 systemctl reboot",
            node,
        )
        deadline = time.monotonic() + GO_DOWN_WITHIN
        with contextlib.suppress(Unreachable, ssh.Refused):
            while hosts.run(route, _BOOT_ID, node) == before:
                if time.monotonic() > deadline:
                    raise TpiError(f"{node} was told to reboot, and has not gone down.")
                time.sleep(1)
        if node == cluster.login.name:
            ssh.close_socket(route.socket)

    def sweep(self) -> None:
        """The inventory does this, since it knows the machines."""
