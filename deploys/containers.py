"""`srun --container-image`, and the same for sbatch and salloc. `tpi.node.plain.container` does the work."""

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets
from tpi.deploys.claim import PLUGIN_CONF
from tpi.deploys.locations import CURRENT_RUNTIME, SCRIPTS
from tpi.deploys.operations import stamped
from tpi.deploys.settings import NodeSettings
from tpi.node import PROTOCOL

_SOURCE, _PLUGIN, _LAUNCHER = f"{SCRIPTS}/containers.c", f"{SCRIPTS}/containers.so", f"{SCRIPTS}/container"


@deploy("Containers")
def configure(settings: NodeSettings) -> None:
    if settings.node.worker:
        files.put(
            name="Write the program that starts a task in its image",
            src=assets.script("containers/launcher.sh", CURRENT=CURRENT_RUNTIME, PROTOCOL=PROTOCOL),
            dest=_LAUNCHER,
            mode="755",
        )
    files.put(name="Write the plugin for Slurm", src=assets.path("containers/plugin.c"), dest=_SOURCE, mode="644")
    stamped.command(
        name="Build it",
        stamp="containers",
        watched=[_SOURCE, "/usr/bin/srun"],
        command=assets.shell(
            "containers/build.sh",
            SOURCE=_SOURCE,
            PLUGIN=_PLUGIN,
            PLUGIN_CONF=PLUGIN_CONF,
            LAUNCHER_STRING=f'"{_LAUNCHER}"',
        ),
        test=f"[ -s {_PLUGIN} ] && [ -s {PLUGIN_CONF} ] && [ -e /etc/slurm/plugstack.conf ]",
        about="srun lacks --container-image",
    )
