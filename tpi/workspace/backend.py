"""Where a workspace keeps Pulumi's state."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from tpi.errors import BadInput, TpiError
from tpi.files import read_json
from tpi.workspace.folder import PROJECT_FILE, Workspace

VARIABLE = "PULUMI_BACKEND_URL"
BEHIND_A_PREVIEW = "TPI_WORKSPACE_BACKEND"  # The real one, while a new stack is previewed in one that is thrown away.
_CLOUD = "https://api.pulumi.com"


def project(workspace: Workspace) -> dict[str, Any]:
    from tpi.spec.reading import read_text
    from tpi.spec.stack_file import parse_yaml

    path = workspace.root / PROJECT_FILE
    settings: dict[str, Any] = parse_yaml(read_text(path), path)
    if not isinstance(settings.get("name"), str) or not isinstance(settings.get("backend", {}), dict):
        raise BadInput(f"{path}: needs a `name`; and `backend`, if it is there, is a table with a `url`.")
    return settings


def default_url(workspace: Workspace) -> str:
    return "file://" + quote(str(workspace.state_folder() / "backend"))


def is_a_default(url: str) -> bool:
    """Whether `tpi env` set this, for whichever workspace."""
    return bool(re.fullmatch(r"file://.*/workspaces/[0-9a-f]{16}/backend", url))


def url(workspace: Workspace) -> str:
    """The team's own choice, in Pulumi's order of precedence; else a folder that only this workspace uses."""
    if chosen := os.environ.get(BEHIND_A_PREVIEW):
        return chosen
    if (chosen := os.environ.get(VARIABLE)) and not is_a_default(chosen):
        return chosen
    if chosen := project(workspace).get("backend", {}).get("url"):
        return str(chosen)
    # Logging in for another project's sake must not hide the stacks that this workspace already has.
    default = workspace.state_folder() / "backend"
    if not any(default.glob(".pulumi/stacks/*/*.json*")) and (login := _stored_login()):
        return login
    default.mkdir(exist_ok=True)
    return default_url(workspace)


def _stored_login() -> str | None:
    home = os.environ.get("PULUMI_CREDENTIALS_PATH") or os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi"
    try:
        current: str = (read_json(Path(home, "credentials.json")) or {}).get("current", "")
    except (OSError, ValueError):
        current = ""
    if current and current != "file://~" and not is_a_default(current):
        return current
    return _CLOUD if os.environ.get("PULUMI_ACCESS_TOKEN") else None


def folder(workspace: Workspace) -> Path | None:
    """The backend's folder, if it is one."""
    chosen = url(workspace)
    if not chosen.startswith("file://"):
        return None
    return workspace.root / Path(unquote(chosen.removeprefix("file://").partition("?")[0])).expanduser()


def refuse_anothers_default(workspace: Workspace) -> None:
    """After `cd` from one workspace to another, the shell still names the first one's state."""
    chosen = os.environ.get(VARIABLE, "")
    if is_a_default(chosen) and Path(chosen).parent.name != workspace.state_folder().name:
        raise TpiError(
            f'{VARIABLE} names the state of another workspace than {workspace.root}. Run eval "$(tpi env)" here.'
        )
