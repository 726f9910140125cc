"""Scripts that a node runs at every boot, before it takes jobs."""

from io import StringIO

from pyinfra.operations import files

from tpi.deploys import assets
from tpi.deploys.locations import SCRIPTS, UNITS
from tpi.deploys.operations import stamped


def install(name: str, description: str, script: str) -> None:
    """Makes `script` the service tpi-NAME, and runs it now if it is new or has changed."""
    service = f"tpi-{name}"
    path, unit = f"{SCRIPTS}/{name}", f"{UNITS}/{service}.service"
    files.put(name=f"Write {service}'s script", src=StringIO(f"#!/bin/sh\nset -e\n{script}"), dest=path, mode="755")
    files.template(
        name=f"Write {service}'s unit",
        src=assets.path("boot-script.service.j2"),
        dest=unit,
        mode="644",
        description=description,
        script=path,
    )
    stamped.command(
        name=f"Enable {service}", stamp=f"{name}-unit", watched=[unit], command=f"systemctl enable --quiet {service}"
    )
    stamped.service(name=f"Run {service}", service=service, watched=[path, unit])
