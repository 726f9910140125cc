"""Keeps each user's command lines from the others. Slurm's part is PrivateData, in its settings."""

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets
from tpi.deploys.claim import HID_PROCESSES
from tpi.deploys.locations import UNITS
from tpi.deploys.operations import stamped
from tpi.deploys.settings import NodeSettings

_UNIT = f"{UNITS}/tpi-hidepid.service"
_POLKIT = f"{UNITS}/polkit.service.d/tpi.conf"
_BUS_POLICY = "/etc/dbus-1/system.d/tpi.conf"
_IS_HIDDEN = "grep -q '^[^ ]* /proc proc .*hidepid=' /proc/self/mounts"


@deploy("Privacy")
def configure(settings: NodeSettings) -> None:
    files.template(
        name="Hide processes in /proc",
        src=assets.path("privacy/tpi-hidepid.service.j2"),
        dest=_UNIT,
        mode="644",
        is_hidden=_IS_HIDDEN,
        mark=HID_PROCESSES,
    )
    files.template(name="Let polkit see them", src=assets.path("privacy/polkit.conf.j2"), dest=_POLKIT, mode="644")
    files.template(
        name="Keep systemd from telling of them", src=assets.path("privacy/dbus.conf.j2"), dest=_BUS_POLICY, mode="644"
    )
    stamped.command(
        name="Apply all three",
        stamp="hidepid",
        watched=[_UNIT, _POLKIT, _BUS_POLICY],
        command=assets.shell("privacy/start.sh"),
        test=_IS_HIDDEN,
        about="users can see each other's processes",
    )
