"""Deploys that let a node tell the access that an update grants from what was granted by hand.

The node surveys who can get in before and after the other deploys, and accepts only the difference.
"""

from pyinfra.api import deploy
from pyinfra.operations import server

from tpi.deploys.locations import TPI_NODE
from tpi.deploys.operations import commands
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout

END = f"{TPI_NODE} drift end"
_IS_NEW = f"[ ! -e {layout.ACCEPTED} ]"


@deploy("Who can get in, before")
def begin(settings: NodeSettings) -> None:
    commands.unless(name="Survey access", test=_IS_NEW, command=f"{TPI_NODE} drift begin")


@deploy("Access that was granted by hand")
def repair_and_begin(settings: NodeSettings) -> None:
    if settings.options.repair:
        commands.unless(name="Take it back", test=_IS_NEW, command=f"{TPI_NODE} drift repair-and-begin")
    else:
        begin(settings=settings)


@deploy("Who can get in, after")
def end(settings: NodeSettings) -> None:
    server.shell(name="Accept what the update granted", commands=END)


@deploy("Partitions that were changed by hand")
def repair_partitions(settings: NodeSettings) -> None:
    if settings.is_login and settings.options.repair:
        server.shell(name="Put them back", commands=f"{TPI_NODE} drift repair-slurm")


@deploy("Partitions as they should be")
def record_partitions(settings: NodeSettings) -> None:
    if settings.is_login:
        server.shell(name="Record them", commands=f"{TPI_NODE} drift record-slurm")
