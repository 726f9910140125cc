"""What the login node needs to back the cluster up: restic, the bucket's keys and a timer."""

from tpi.deploys import mount_units, packages
from tpi.deploys.operations import deploy, installed, on_change, put, unless
from tpi.deploys.settings import NodeSettings
from tpi.deploys.storage import put_keys
from tpi.formats import layout
from tpi.formats.storage_descriptor import Storage
from tpi.node import PROTOCOL
from tpi.node.backup import UNIT_SETTINGS

_SERVICE = layout.BACKUP_TIMER.with_suffix(".service")
_SERVICE_TEXT = f"""\
[Unit]
Description=tpi's backup of homes and jobs, if one is due
{UNIT_SETTINGS["Unit"]}

[Service]
Type=oneshot
{UNIT_SETTINGS["Service"]}
ExecStart={layout.COMMAND} {PROTOCOL} backup
"""


def _timer(bucket: Storage) -> str:
    """The state volume knows when a backup is due, so a cluster that was off, or has a new login node, catches up."""
    return f"""\
[Unit]
Description=tpi's backups to {bucket.id} ({bucket.uuid})

[Timer]
OnActiveSec=1min
OnUnitInactiveSec=5min
AccuracySec=5

[Install]
WantedBy=timers.target
"""


@deploy("Backups")
def publish(settings: NodeSettings) -> None:
    if not settings.is_login:
        return
    timer = layout.BACKUP_TIMER
    if not settings.cluster.backup:
        ours = f"{timer} {_SERVICE} {layout.KEYS}/backup.* {layout.BACKUP_CACHE}"
        remove = f"systemctl disable --quiet --now {timer.name}; systemctl stop 'tpi-backup*'; rm -rf {ours}"
        unless(f"[ ! -e {timer} ]", f"{remove} && systemctl daemon-reload", about="it has a timer for backups")
        return
    installed([*packages.BACKUP, "rclone"])
    bucket = Storage.from_json(settings.cluster.backup)
    if (keys := settings.options.storage_keys.get(bucket.uuid)) is not None:
        put_keys(layout.BACKUP_KEYS, bucket, mount_units.bucket(bucket) | keys)
    put(_SERVICE, _SERVICE_TEXT)
    put(timer, _timer(bucket))
    start = f"systemctl enable --quiet {timer.name} && systemctl restart {timer.name}"
    is_active = f"systemctl is-active --quiet {timer.name}"
    on_change("backup-timer", [_SERVICE, timer], start, is_active, about="the timer for backups is stopped")
