"""Versions of the job runtime on the state volume, which all nodes write at the same time."""

import base64
import io
import tarfile
from functools import cache

from pyinfra import host
from pyinfra.api import operation

from tpi.deploys import assets, revision
from tpi.deploys.facts.checks import Succeeds
from tpi.deploys.locations import CURRENT_RUNTIME
from tpi.deploys.operations import commands
from tpi.deploys.operations.commands import Repair, Repairs
from tpi.formats import layout


@operation()
def unpacked() -> Repairs:
    """Put this tpi's runtime in a folder of its own, which appears whole or not at all.

    `files.sync` would take round trips for each file, and show jobs a folder that is half written.
    """
    folder = layout.RUNTIMES / revision.runtime_version()
    if not host.get_fact(Succeeds, test=f"[ -d {folder} ]"):
        unpack = assets.shell("runtime/unpack.sh", RUNTIMES=layout.RUNTIMES, FOLDER=folder)
        yield Repair(unpack, f"{folder} was removed", stdin=_archive())


@operation()
def current(node: str) -> Repairs:
    """Make this tpi's runtime the current one, in one step.

    `files.link` removes the old link first, and until it has made the new one no command works on any node.

    + node: this node's name, which keeps its temporary link apart from the others'
    """
    version, temporary = revision.runtime_version(), layout.RUNTIMES / f".link.{node}"
    yield from commands.unless._inner(
        test=f'[ "$(readlink {CURRENT_RUNTIME})" = {version} ]',
        command=f"ln -sfn {version} {temporary} && mv -T {temporary} {CURRENT_RUNTIME}",
        about=f"{CURRENT_RUNTIME} leads to another version",
    )


@cache
def _archive() -> str:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, source in (revision.runtime() | {"version": revision.runtime_version()}).items():
            member = tarfile.TarInfo(path)
            member.size = len(source.encode())
            archive.addfile(member, io.BytesIO(source.encode()))
    return base64.b64encode(buffer.getvalue()).decode()
