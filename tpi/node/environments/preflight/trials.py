"""Trying a job's first installs on the login node, without installing or building anything.

uv and micromamba tell only in their text why they failed. Their versions are pinned, and tests hold the wording.
"""

import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tpi.errors import BadInput, TpiError
from tpi.formats.job_record import Settings
from tpi.node import interpreters
from tpi.node.environments import pythons
from tpi.node.environments.preflight import conda_trial, pip_trial, uv_trial
from tpi.node.environments.preflight.bench import Bench
from tpi.node.environments.preflight.leading_installs import Install
from tpi.node.environments.preflight.pushed_files import PushedFiles, Uncertain
from tpi.node.environments.programs import without_logins
from tpi.node.hardware import local_disk
from tpi.node.jobs import masking

log = logging.getLogger(__name__)

_KEEP_PYTHONS_FOR = 7 * 86_400
_TRIALS = {
    "pip install": pip_trial.run,
    "uv pip install": pip_trial.run,
    "uv sync": uv_trial.run,
    "uv run": uv_trial.run,
    "conda env": conda_trial.run,
}


def run(
    spec: Settings, secrets: Mapping[str, str], python: str | None, installs: list[Install], files: PushedFiles
) -> None:
    """Raises BadInput for what is certain to fail. `python` is a version that may not exist."""
    try:
        # Not in /tmp, which Debian 13 keeps in memory: resolving may download wheels of gigabytes.
        with tempfile.TemporaryDirectory(prefix="tpi-check-", dir=local_disk.local()) as scratch:
            bench = Bench(spec, secrets, files, Path(scratch))
            if python and not interpreters.find(python):
                bench.micromamba()
                pythons.require_on_conda_forge(python, bench.scratch, bench.waiter)
            for install in installs:
                if "BASH_ENV" in spec["env"] or not files.is_folder(install.folder):
                    break
                _TRIALS[install.kind](install, bench)
    except BadInput as error:
        masker = masking.Masker(each for value in secrets.values() for each in masking.spellings(os.fsencode(value)))
        raise BadInput(without_logins(masker.text(str(error)))) from None
    except (Uncertain, TpiError, OSError, ValueError, RecursionError) as error:
        log.info("A push's installs were not all checked: %s", type(error).__name__)  # Its text may have a command.
    pythons.tidy(_KEEP_PYTHONS_FOR)
