"""The machine's own settings, such as a proxy, which neither Slurm nor sudo passes on."""

import logging
import shlex
from pathlib import Path

log = logging.getLogger(__name__)

# For the programs that tpi runs. A variable such as SBATCH_PARTITION must not change what a call means.
FIXED = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8", "SLURM_TIME_FORMAT": "%s"}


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
