"""Running a `pulumi` command in a workspace, and getting what it prints."""

import logging
import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tpi.errors import TpiError
from tpi.workspace import backend, shell
from tpi.workspace.folder import Workspace

log = logging.getLogger(__name__)


class PulumiCli:
    """The `pulumi` command, set to one backend. `Engine` adds previews and updates."""

    def __init__(self, workspace: Workspace, url: str | None = None) -> None:
        """`url` is the backend to work in, if not the workspace's. A program still finds other stacks in that."""
        self.workspace = workspace
        own = backend.url(workspace)
        backends = {backend.VARIABLE: url or own, backend.OF_WORKSPACE: own}
        self._environment = {"PULUMI_SKIP_UPDATE_CHECK": "true", **shell.environment(workspace), **backends}

    def call(self, *arguments: str) -> str:
        """The command's output. A failure is raised."""
        done = run(arguments, self.workspace.root, self._environment)
        if done.returncode:
            raise TpiError(f"pulumi {' '.join(arguments[:2])}: {tidy(done.stderr)}")
        return done.stdout

    def create_stack(self, stack: str) -> None:
        self.call("stack", "init", stack, "--no-select")


def command(arguments: Sequence[str]) -> list[str]:
    log.debug("pulumi %s", " ".join(arguments))
    return ["pulumi", *arguments, "--non-interactive", "--color=never"]


def run(arguments: Sequence[str], folder: Path, environment: Mapping[str, str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command(arguments), cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def tidy(message: str) -> str:
    """A message of the engine's, without its colour codes and the prefixes of each layer that it came through."""
    message = re.sub(r"<\{%.*?%\}>", "", message).strip()
    message = re.sub(r"^\d+ errors? occurred:\s+\* ", "", message.removeprefix("error: "))
    return re.sub(r"^(error: |rpc error: code = \w+ desc = |an unhandled error occurred: )+", "", message)
