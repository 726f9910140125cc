"""The job runtime: `tpi-node`, and what makes virtual environments quick.

Each version has its own folder on the state volume, and is never removed, so a job keeps the one it began with.
"""

import json
from io import StringIO

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets
from tpi.deploys.locations import CURRENT_RUNTIME
from tpi.deploys.operations import runtimes, stamped
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout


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
    if settings.node.worker:
        stamped.command(
            name="Unpack pip and setuptools",
            stamp="seed",
            watched=["/etc/os-release"],
            command=assets.shell("runtime/unpack-seed.sh", SEED=layout.SEED),
            test=f"[ -d {layout.SEED} ]",
            about=f"{layout.SEED} is missing or out of date",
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
