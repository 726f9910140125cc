"""`tpi setup`: everything that provisioning needs, once."""

import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tpi import providers
from tpi.text import Say
from tpi.tools import pulumi_install, system


def setup(say: Say, for_providers: Sequence[str]) -> dict[str, str]:
    """Install Pulumi, OpenSSH and what these providers need. Gives each thing that was found or installed."""
    found: dict[str, str] = {}
    with ThreadPoolExecutor(1) as background:
        engine = background.submit(pulumi_install.ensure, say)  # The longest step, so it starts first.
        if not shutil.which("ssh"):
            system.install(["openssh-client"], say, "Install OpenSSH's client, and run `tpi setup` again.")
        for name in for_providers:
            found |= providers.get(name).install(say, engine.result)
        return {"pulumi": str(engine.result()), **found}
