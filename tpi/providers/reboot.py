"""Rebooting a node from inside, for providers whose machines are not containers."""

import contextlib
import time

from tpi.errors import TpiError, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.remote import keys, ssh, ssh_hosts

GO_DOWN_WITHIN = 600

_BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


def over_ssh(cluster: Descriptor, node: str) -> None:
    """Returns once the node has gone down."""
    route = ssh.Route(cluster, keys.as_admin(cluster))
    before = ssh_hosts.run(
        route,
        f"{_BOOT_ID}; systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1 systemctl reboot",
        node,
    )
    deadline = time.monotonic() + GO_DOWN_WITHIN
    with contextlib.suppress(Unreachable, ssh.Refused):
        while ssh_hosts.run(route, _BOOT_ID, node) == before:
            if time.monotonic() > deadline:
                raise TpiError(f"{node} was told to reboot, and has not gone down.")
            time.sleep(1)
    if node == cluster.login.name:
        ssh.close_socket(route.socket)
