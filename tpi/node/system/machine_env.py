"""The machine's own settings, such as a proxy, which neither Slurm nor sudo passes on."""

import logging
import shlex
from pathlib import Path

log = logging.getLogger(__name__)


def variables() -> dict[str, str]:
    """What an SSH session gets from PAM."""
    try:
        settings = shlex.split(Path("/etc/environment").read_text(), comments=True)
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        log.warning("/etc/environment is passed over: %s", error)
        return {}
    return dict(setting.split("=", 1) for setting in settings if "=" in setting)
