"""The job runtime: `tpi-node`, launchers for uv and micromamba, and what makes virtual environments quick.

Each version has its own folder on the state volume, and is never removed, so a job keeps the one it began with.
"""

import json
from io import StringIO

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets
from tpi.deploys.locations import CURRENT_RUNTIME, LAUNCHER, TPI_NODE
from tpi.deploys.operations import commands, runtimes, stamped
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node.environments import programs
from tpi.node.interpreters import SYSTEM_PATH


@deploy("Job runtime")
def install(settings: NodeSettings) -> None:
    runtimes.unpacked(name="Unpack the runtime")
    runtimes.current(name="Make it the current one", node=settings.node.name)
    files.put(
        name="Write tpi-node",
        src=assets.script("runtime/tpi-node.sh", CURRENT=CURRENT_RUNTIME),
        dest=layout.COMMAND,
        mode="755",
    )
    _add_launchers()
    if settings.node.worker:
        stamped.command(
            name="Unpack pip and setuptools",
            stamp="seed",
            watched=["/etc/os-release"],
            command=assets.shell("runtime/unpack-seed.sh", SEED=layout.SEED),
            test=f"[ -d {layout.SEED} ]",
            about=f"{layout.SEED} is missing or out of date",
        )


def _add_launchers() -> None:
    """Nothing is downloaded here, so a cluster is made as quickly, and also where no index can be reached."""
    launcher = assets.script(
        "runtime/launcher.sh",
        IN_HOME=programs.IN_HOME,
        UV_VERSION=programs.UV_VERSION,
        MICROMAMBA_VERSION=programs.MICROMAMBA_VERSION,
        TPI_NODE=TPI_NODE,
    )
    files.put(name="Write the launcher of uv and micromamba", src=launcher, dest=LAUNCHER, mode="755")
    lacking = assets.shell("runtime/lacking-programs.sh", NAMES=" ".join(programs.NAMES), SYSTEM_PATH=SYSTEM_PATH)
    commands.unless(
        name="Add uv, uvx and micromamba, unless the machine has its own",
        test=f'[ -z "$({lacking})" ]',
        command=f'for name in $({lacking}); do ln -s {LAUNCHER} /usr/local/bin/"$name" || exit; done',
        about="uv, uvx or micromamba was removed from /usr/local/bin",
    )


@deploy("Descriptor")
def publish(settings: NodeSettings) -> None:
    if settings.is_login:
        files.put(
            name="Write the descriptor",
            src=StringIO(json.dumps(settings.cluster.to_json(), indent=1, sort_keys=True) + "\n"),
            dest=str(layout.DESCRIPTOR),
            mode="644",
        )
