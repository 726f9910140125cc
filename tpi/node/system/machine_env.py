"""The machine's own settings, such as a proxy, which neither Slurm nor sudo passes on."""

import shlex
from pathlib import Path


def variables() -> dict[str, str]:
    """What an SSH session gets from PAM."""
    try:
        words = shlex.split(Path("/etc/environment").read_text(), comments=True)
    except (OSError, ValueError):
        return {}
    return dict(word.split("=", 1) for word in words if "=" in word)
