"""Programs that come from the operating system's packages."""

import logging
import os
import shutil
import subprocess
import sys

from tpi.errors import TpiError
from tpi.text import Say
from tpi.tools import steps

log = logging.getLogger(__name__)

PODMAN = ["podman", "runc", "netavark", "aardvark-dns", "iptables", "catatonit", "uidmap", "slirp4netns"]


def install(packages: list[str], say: Say, otherwise: str) -> None:
    """Install Debian or Ubuntu packages; `otherwise` says what to do on another system."""
    if not shutil.which("apt-get"):
        raise TpiError(otherwise)
    apt = ["apt-get", "--yes", "--quiet", "-o", "DPkg::Lock::Timeout=300"]
    if os.geteuid() != 0:
        by_hand = f"sudo apt-get install {' '.join(packages)}"
        say(f"tpi needs to run: {by_hand}")
        ask = ["sudo", "true"] if sys.stdin.isatty() else ["sudo", "--non-interactive", "true"]
        if not shutil.which("sudo") or subprocess.run(ask, stderr=subprocess.DEVNULL).returncode:
            raise TpiError(f"Installing {packages[0]} needs root. Run `{by_hand}`, and then `tpi setup` again.")
        apt = ["sudo", "env", "DEBIAN_FRONTEND=noninteractive", *apt]
    try:
        steps.run("Updating apt's lists", [*apt, "update"], say)
    except TpiError as error:  # An unrelated repository that is down must not stop us.
        log.warning("%s", error)
        say("  Some of apt's lists could not be updated.")
    # An ordinary user's Podman needs what it recommends, such as the helpers for its network and storage.
    lean = ["--no-install-recommends"] if os.geteuid() == 0 else []
    command = [*apt, "install", *lean, *packages]
    steps.run(f"Installing {packages[0]}", command, say, variables={"DEBIAN_FRONTEND": "noninteractive"})
