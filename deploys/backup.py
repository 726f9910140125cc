"""What the login node needs to back the cluster up: restic, the bucket's keys and a timer."""

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets, packages, storage
from tpi.deploys.locations import TPI_NODE
from tpi.deploys.operations import commands, stamped, tracked_apt
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.formats.storage_descriptor import Storage
from tpi.node.backup import UNIT_SETTINGS

_TIMER, _SERVICE = layout.BACKUP_TIMER, layout.BACKUP_TIMER.with_suffix(".service")


@deploy("Backups")
def publish(settings: NodeSettings) -> None:
    if not settings.is_login:
        return
    if not settings.cluster.backup:
        commands.unless(
            name="End earlier backups",
            test=f"[ ! -e {_TIMER} ]",
            command=assets.shell(
                "backup/remove.sh", TIMER=_TIMER, SERVICE=_SERVICE, KEYS=layout.KEYS, CACHE=layout.BACKUP_CACHE
            ),
            about="it has a timer for backups",
        )
        return

    bucket = Storage.from_json(settings.cluster.backup)
    tracked_apt.packages(name="Install restic and rclone", packages=[*packages.BACKUP, "rclone"])
    storage.store_private_keys(bucket, layout.BACKUP_KEYS, settings)
    files.template(
        name="Write the service",
        src=assets.path("backup/tpi-backup.service.j2"),
        dest=str(_SERVICE),
        mode="644",
        tpi_node=TPI_NODE,
        unit_settings=UNIT_SETTINGS,
    )
    files.template(
        name="Write the timer",
        src=assets.path("backup/tpi-backup.timer.j2"),
        dest=str(_TIMER),
        mode="644",
        bucket=bucket,
    )
    stamped.command(
        name="Start the timer",
        stamp="backup-timer",
        watched=[_SERVICE, _TIMER],
        command=f"systemctl enable --quiet {_TIMER.name} && systemctl restart {_TIMER.name}",
        test=f"systemctl is-active --quiet {_TIMER.name}",
        about="the timer for backups is stopped",
    )
