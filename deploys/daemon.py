"""The steward on every node, and what Slurm and the archive need of the login node."""

import json

from tpi.deploys import mount_units, slurm_conf
from tpi.deploys.claim import SHIM, SHIM_MARK
from tpi.deploys.operations import deploy, installed, on_change, put, service, unless
from tpi.deploys.settings import NodeSettings
from tpi.deploys.storage import put_keys
from tpi.formats import layout
from tpi.formats.storage_descriptor import Storage
from tpi.node import PROTOCOL

_UNIT = "/etc/systemd/system/tpi-steward.service"
_POWER = f"{layout.COMMAND} {PROTOCOL} power"

# Slurm looks only twice a minute whether a job's nodes have woken, and also as soon as this program ends.
_AWAIT_NODES = """\
#!/bin/sh
PATH=/usr/bin:/bin
while sinfo --noheader --nodes="$SLURM_JOB_NODELIST" --format=%t | grep -q '[~#]' &&
  [ "$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%t)" = CF ]; do sleep 0.5; done
exit 0
"""


def _unit(node: str) -> str:
    """It stops before the state volume goes, and so can note the time."""
    return f"""\
[Unit]
Description=tpi's meter of this node's time, and its watch for reasons to stop
After=tpi-mount-{mount_units.STATE}.service network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart={layout.COMMAND} {PROTOCOL} steward {node}
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
"""


@deploy("Steward")
def install(settings: NodeSettings) -> None:
    put(_UNIT, _unit(settings.node.name))
    on_change("steward-unit", [_UNIT], "systemctl enable --quiet tpi-steward")
    shim = f'#!/bin/sh\n{SHIM_MARK}\nexec {layout.COMMAND} {PROTOCOL} shell "$@"\n'
    unless(f"[ -e {SHIM} ]", f"cat > {SHIM} && chmod 755 {SHIM}", shim, about=f"{SHIM} was removed")


@deploy("Power saving and the archive")
def publish(settings: NodeSettings) -> None:
    if not settings.is_login:
        return
    if settings.cluster.sleeps:
        put("/etc/sudoers.d/tpi-power", f"slurm ALL=(root) NOPASSWD: {_POWER} *\n", "440")
        put(slurm_conf.AWAIT_NODES, _AWAIT_NODES, "755")
        for state, program in (("off", slurm_conf.SUSPEND), ("on", slurm_conf.RESUME)):
            put(program, f'#!/bin/sh\nexec /usr/bin/sudo -n {_POWER} {state} "$1"\n', "755")
    if not settings.cluster.archive:
        unless(
            f"[ ! -e {layout.ARCHIVE_KEYS} ]",
            f"rm {layout.KEYS}/archive.*",
            about="it has keys of an archive that it no longer has",
        )
        return
    installed(["rclone"])
    archive = Storage.from_json(settings.cluster.archive)
    if (keys := settings.options.storage_keys.get(archive.uuid)) is not None:
        put_keys(layout.ARCHIVE_KEYS, archive, mount_units.bucket(archive) | keys)


@deploy("Webhook")
def publish_webhook(settings: NodeSettings) -> None:
    if settings.is_login and settings.options.webhook:
        put(layout.WEBHOOK, json.dumps({"url": settings.options.webhook}), "600")
    elif settings.is_login and not settings.cluster.has_webhook:
        unless(
            f"[ ! -e {layout.WEBHOOK} ]", f"rm {layout.WEBHOOK}", about="it has a webhook that is not in the stack file"
        )


@deploy("Steward's start")
def start(settings: NodeSettings) -> None:
    service("tpi-steward", [_UNIT, layout.RUNTIMES / "current/version"])
