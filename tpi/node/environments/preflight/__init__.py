"""Refusing at the push a job whose Python or first installs are certain to fail, before it holds a GPU.

This part runs on every push, so it loads little and starts no program. `trials` does the checking, and only for
dependencies that have changed. A wrong refusal is far worse than a missed one, so whatever is in doubt passes.
"""

import contextlib
import hashlib
import json
import os
import pwd
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypedDict

from tpi import __version__
from tpi.files import write_json
from tpi.formats import parsing
from tpi.formats.job_record import Settings
from tpi.formats.job_verbs import PushRequest
from tpi.node.environments.preflight import leading_installs
from tpi.node.environments.preflight.leading_installs import Install
from tpi.node.environments.preflight.pushed_files import PushedFiles
from tpi.node.jobs.upload_cache import Cache
from tpi.node.system import pulse

_RELEASED = [f"3.{minor}" for minor in range(8, 15)]  # conda-forge need not be asked about these.
_MOST_REMEMBERED = 50


class _Pass(TypedDict):
    job: str  # A digest of its installs and their settings.
    files: dict[str, str]  # As `PushedFiles.consulted`.


def check(request: PushRequest, manifest_file: Path, cache: Cache, credentials: Collection[str]) -> None:
    """Raises BadInput. `credentials` are the paths of the job's credential files."""
    spec = request["spec"]
    installs = [] if request.get("rerun_of") else _installs(spec)  # A rerun gets the versions that were recorded.
    python = None if spec["python"] in _RELEASED else spec["python"]
    if not installs and not python:
        return
    files = PushedFiles(manifest_file, cache, [*credentials, *spec.get("inputs", ())])
    job, passes = _digest(spec, installs, request["secrets"]), _passes()
    for earlier in passes:
        if earlier["job"] == job and all(files.fingerprint(path) == was for path, was in earlier["files"].items()):
            return

    from tpi.node.environments.preflight import trials

    with pulse.waiting_for("the check of the job's dependencies"):
        trials.run(spec, request["secrets"], python, installs, files)
    # Also if it could not tell, or each push would wait for an index that does not answer.
    with contextlib.suppress(OSError):
        memory().parent.mkdir(parents=True, exist_ok=True)
        write_json(memory(), [_Pass(job=job, files=files.consulted), *passes][:_MOST_REMEMBERED], durable=False)


def memory() -> Path:
    return Path(pwd.getpwuid(os.getuid()).pw_dir, ".cache/tpi/checked.json")


def _installs(spec: Settings) -> list[Install]:
    commands = "\n".join(spec["commands"])
    if spec["image"] or not any(word in commands for word in ("pip", "uv ", " env ")):
        return []
    return leading_installs.read(spec["commands"])


def _digest(spec: Settings, installs: list[Install], secrets: Mapping[str, str]) -> str:
    """It stays the same when only the training's own arguments or variables change."""
    steps = [
        [kind, folder, arguments[: _options_of_uv(arguments)] if kind == "uv run" else arguments]
        for kind, arguments, folder, _ in installs
    ]
    settings = {name: value for name, value in spec["env"].items() if name.startswith(("PIP_", "UV_", "CONDA_"))}
    described = json.dumps([__version__, spec["python"], steps, settings, sorted(secrets)])
    return hashlib.sha256(described.encode()).hexdigest()


def _options_of_uv(arguments: list[str]) -> int:
    """How many of them come before the script, if they name one."""
    return next((number for number, word in enumerate(arguments) if word.endswith(".py")), len(arguments))


def _passes() -> list[_Pass]:
    try:
        return parsing.loads(list[_Pass], memory().read_bytes(), memory())
    except (OSError, parsing.Damaged):
        return []
