"""What `reuse` has to know of an install, whichever program makes it."""

import hashlib
import json
import os
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from pathlib import Path

from tpi.formats.installed import Packages, Step

# Set for an installer, so that the hooks leave it alone, and all that it starts.
INSTALLING = "TPI_INSTALLING"

# For each source of an install, a digest of what that offers now, or None if it could not be asked.
Offers = dict[str, str | None]


class Install(ABC):
    """One command that installs into the job's environment. The methods that install give an exit status."""

    request: object  # All that it asks for, as JSON, with nothing that differs between two jobs of the same files.

    def sources(self, added: Packages) -> Collection[str]:
        """Names for whatever could give the same request another result. `added` is empty before the install."""
        return ["resolution"]

    @abstractmethod
    def offers(self, sources: Collection[str]) -> Offers: ...

    @abstractmethod
    def run(self) -> int: ...

    @abstractmethod
    def repeat(self, step: Step) -> int:
        """Install exactly what an earlier run did."""

    def finish(self, step: Step, *, is_repeat: bool) -> int:
        """Add to a reused environment what is never kept in one: the project itself."""
        return 0

    def step(self, added: Packages) -> Step:
        """What to record, once it has been made."""
        return {"added": added}


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def say(message: str) -> None:
    """Add a line to the job's log."""
    print(f"tpi: {message}", file=sys.stderr, flush=True)


def call(*command: str | Path, variables: Mapping[str, str] = {}) -> int:
    """Run an installer, and give its exit status as a shell would."""
    code = subprocess.call(command, env={**os.environ, **variables}, close_fds=False)
    return code if code >= 0 else 128 - code
