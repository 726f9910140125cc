"""The node daemon on every node, and what Slurm, the archive and the webhook need of the login node."""

import json
from io import StringIO

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets, drift_report, slurm_conf, storage
from tpi.deploys.claim import SHIM, SHIM_MARK
from tpi.deploys.locations import RUNTIME_VERSION, TPI_NODE, UNITS
from tpi.deploys.operations import commands, secret_files, stamped, tracked_apt
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.formats.storage_descriptor import Storage
from tpi.formats.webhook import Webhook

_UNIT = f"{UNITS}/tpi-steward.service"


@deploy("Node daemon")
def install(settings: NodeSettings) -> None:
    files.template(
        name="Write its unit",
        src=assets.path("daemon/tpi-steward.service.j2"),
        dest=_UNIT,
        mode="644",
        tpi_node=TPI_NODE,
        node=settings.node.name,
    )
    stamped.command(
        name="Start it at boot", stamp="steward-unit", watched=[_UNIT], command="systemctl enable --quiet tpi-steward"
    )
    commands.unless(
        name="Add the command `tpi`, unless the machine has its own",
        test=f"[ -e {SHIM} ]",
        command=f"cat > {SHIM} && chmod 755 {SHIM}",
        stdin=assets.shell("daemon/tpi.sh", MARK=SHIM_MARK, TPI_NODE=TPI_NODE),
        about=f"{SHIM} was removed",
    )


@deploy("Power saving and the archive")
def publish(settings: NodeSettings) -> None:
    if not settings.is_login:
        return
    if settings.cluster.sleeps:
        _configure_power_saving()
    if settings.cluster.archive:
        tracked_apt.packages(name="Install rclone", packages=["rclone"])
        storage.store_private_keys(Storage.from_json(settings.cluster.archive), layout.ARCHIVE_KEYS, settings)
    else:
        commands.unless(
            name="Remove the keys of an earlier archive",
            test=f"[ ! -e {layout.ARCHIVE_KEYS} ]",
            command=f"rm {layout.KEYS}/archive.*",
            about="it has keys of an archive that it no longer has",
        )


def _configure_power_saving() -> None:
    power = f"{TPI_NODE} power"
    files.put(
        name="Let Slurm switch workers on and off",
        src=StringIO(f"slurm ALL=(root) NOPASSWD: {power} *\n"),
        dest="/etc/sudoers.d/tpi-power",
        mode="440",
    )
    files.put(
        name="Start a job as soon as its workers have woken",
        src=assets.script("slurm/await-nodes.sh"),
        dest=slurm_conf.AWAIT_NODES,
        mode="755",
    )
    for state, program in (("off", slurm_conf.SUSPEND), ("on", slurm_conf.RESUME)):
        files.put(
            name=f"Write the program that switches workers {state}",
            src=assets.script("slurm/power.sh", POWER=power, STATE=state),
            dest=program,
            mode="755",
        )


@deploy("Webhook")
def publish_webhook(settings: NodeSettings) -> None:
    """The cluster keeps the address that it has if whoever runs this update lacks it."""
    if settings.is_login and settings.options.webhook:
        secret_files.put(
            name="Store its address", content=json.dumps(Webhook(url=settings.options.webhook)), dest=layout.WEBHOOK
        )
    elif settings.is_login and not settings.cluster.has_webhook:
        removal = files.file(name="Remove an earlier address", path=str(layout.WEBHOOK), present=False)
        drift_report.describe(removal, about="it has a webhook that is not in the stack file")


@deploy("Node daemon's start")
def start(settings: NodeSettings) -> None:
    stamped.service(name="Run the node daemon", service="tpi-steward", watched=[_UNIT, RUNTIME_VERSION])
