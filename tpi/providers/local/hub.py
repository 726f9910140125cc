"""The one container volume that holds all shared volumes of a workspace, each as a folder.

A running container cannot gain a volume. So every node has this one from the start, read-only and out of its users'
sight, and attaching is a bind mount of one folder.
"""

import hashlib
import os
from pathlib import Path

from tpi.errors import TpiError
from tpi.formats.providers import Site
from tpi.providers import node_image
from tpi.tools.containers import Engine
from tpi.workspace import backend, stacks
from tpi.workspace.folder import Workspace

LABEL = "tpi.hub"
PREFIX = "tpi-shared-"
INSIDE = "/volumes"


def choose(engine: Engine) -> str:
    """The hub of the stack that is being updated."""
    if not (workspace := Workspace.around(Path.cwd())):
        seed = os.environ.get(backend.VARIABLE) or str(Path.cwd())
    else:
        seed = backend.url(workspace)
        # A hub outlasts the URL that it was named for. Volumes come first, since a cluster has to have theirs.
        found = stacks.read(workspace).values()
        sites = [stack.identity["site"] for kind in ("storage", "cluster") for stack in found if stack.kind == kind]
        for site in (site for site in sites if "hub" in site and site["engine"] == engine.program):
            if Hub(site).exists():
                return site["hub"]
    return hashlib.sha256(seed.encode()).hexdigest()[:12]


class Hub:
    def __init__(self, site: Site) -> None:
        self.engine, self._id = Engine(site["engine"]), site["hub"]
        self.name = PREFIX + self._id

    def exists(self) -> bool:
        return self.name in self.engine.names("volume")

    def ensure(self) -> None:
        if not self.engine.succeeds("volume", "create", f"--label={LABEL}={self._id}", self.name) and not self.exists():
            self.engine.call("volume", "create", self.name)  # For its error.

    def container(self, verb: str, *flags: str) -> list[str]:
        """The engine's arguments for a container that has the hub, up to its command."""
        access = [f"--volume={self.name}:{INSIDE}", "--network=none", "--security-opt=label=disable"]
        return [*self.engine.runner(verb), *access, *flags, node_image.ensure(self.engine)]

    def run(self, script: str) -> str:
        return self.engine.call(*self.container("run", "--rm"), "sh", "-ec", f"cd {INSIDE}; {script}")

    def remove_if_unused(self) -> None:
        if self.exists() and not self.engine.using("volume", self.name):
            try:
                if not self.run("ls -A"):
                    self.engine.call("volume", "rm", self.name)
            except TpiError:  # Another update has begun to use it, or has removed it.
                return
