"""The variables that plain `pulumi` needs in a workspace."""

import os
import shlex
import sys
from pathlib import Path

from tpi.files import write_if_changed
from tpi.tools import pulumi
from tpi.workspace import backend
from tpi.workspace.folder import Workspace

_PROGRAMS = {"tpi": "tpi", "pulumi-resource-tpi": "tpi.components.plugin"}


def changes(workspace: Workspace, earlier: str | None = None) -> dict[str, str | None]:
    """What to set, and what to unset (None). The user's own backend and passphrase are left alone.

    `earlier` is a backend to use in place of the workspace's.
    """
    engine = pulumi.require()
    url = backend.url(workspace)
    programs = workspace.local_folder() / "bin"
    for name, module in _PROGRAMS.items():
        script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m {module} "$@"\n'
        write_if_changed(programs / name, script, mode=0o755)

    path = os.environ.get("PATH", os.defpath).split(os.pathsep)
    first = [str(programs)]
    if pulumi.on_path() != engine:
        first.append(str(engine.parent))
    plugin = pulumi.built_kubernetes_plugin()
    if plugin.exists():  # The engine finds a plugin that was built from source on PATH.
        first.append(str(plugin.parent))
    others = [folder for folder in path if folder not in first and Path(folder).parts[-2:] != (".tpi", "bin")]
    result: dict[str, str | None] = {
        "PATH": os.pathsep.join(first + others),
        "PULUMI_PYTHON_CMD": sys.executable,
    }
    marks = (backend.VARIABLE, backend.FROM_ENV)
    if earlier:
        result |= dict.fromkeys(marks, earlier)
    elif backend.user_override(workspace):
        result |= dict.fromkeys(os.environ.keys() & {backend.FROM_ENV})
    elif url == backend.default_url(workspace):
        result |= dict.fromkeys(marks, url)
    else:
        result |= dict.fromkeys(os.environ.keys() & marks)
    if not {"PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE"} & os.environ.keys():
        result["PULUMI_CONFIG_PASSPHRASE"] = ""  # tpi marks no value as secret, so nothing is encrypted.
    return result


def environment(workspace: Workspace) -> dict[str, str]:
    """This process's variables with those changes, for running the engine."""
    merged = {**os.environ, **changes(workspace), backend.VARIABLE: backend.url(workspace)}
    return {name: value for name, value in merged.items() if value is not None}


def script(variables: dict[str, str | None], *, fish: bool = False) -> str:
    """Commands that make these changes."""
    lines = []
    for name, value in variables.items():
        if value is None:
            lines.append(f"set -e {name};" if fish else f"unset {name};")
        elif fish:
            parts = value.split(os.pathsep) if name == "PATH" else [value]
            quoted = ("'" + part.replace("\\", "\\\\").replace("'", "\\'") + "'" for part in parts)
            lines.append(f"set -gx {name} {' '.join(quoted)};")
        else:
            lines.append(f"export {name}={shlex.quote(value)};")
    return "\n".join(lines)
