"""Where a workspace keeps Pulumi's state, and where it has kept it before."""

import hashlib
import logging
import os
import re
from pathlib import Path
from typing import TypedDict
from urllib.parse import quote, unquote

from tpi.errors import BadInput, TpiError
from tpi.files import read_or_empty, write_if_changed
from tpi.formats import parsing, pulumi
from tpi.spec.reading import read_text
from tpi.spec.stack_file import parse_yaml
from tpi.workspace.folder import PROJECT_FILE, Workspace, key_of

log = logging.getLogger(__name__)

VARIABLE = "PULUMI_BACKEND_URL"
FROM_ENV = "TPI_ENV_BACKEND"  # What `tpi env` set VARIABLE to. Any other value of that is the user's own choice.
OF_WORKSPACE = "TPI_WORKSPACE_BACKEND"  # Under tpi's own runs of the engine, which may be in another backend.
LOCAL_KEY, LOCAL = "tpiState", "local"  # In Pulumi.yaml: the default folder, chosen on purpose.
_CLOUD = "https://api.pulumi.com"


class Project(TypedDict):
    """What tpi uses of Pulumi.yaml."""

    name: str
    backend_url: str | None
    is_local: bool  # Whether it has LOCAL_KEY.


def project(workspace: Workspace) -> Project:
    path = workspace.root / PROJECT_FILE
    settings = parse_yaml(read_text(path), path)
    if not isinstance(settings.get("name"), str) or not isinstance(settings.get("backend", {}), dict):
        raise BadInput(f"{path}: needs a `name`; and `backend`, if it is there, is a table with a `url`.")
    if LOCAL_KEY in settings and str(settings[LOCAL_KEY]).strip().lower() != LOCAL:
        raise BadInput(
            f"{path}: {LOCAL_KEY} = {settings[LOCAL_KEY]}: expected {LOCAL}. Another backend goes in `backend.url`."
        )
    chosen = settings.get("backend", {}).get("url")
    return Project(name=settings["name"], backend_url=str(chosen) if chosen else None, is_local=LOCAL_KEY in settings)


def folder_url(path: Path) -> str:
    return "file://" + quote(str(path))


def default_url(workspace: Workspace) -> str:
    """The folder in TPI_HOME that only this workspace uses."""
    path = workspace.state_folder() / "backend"
    path.mkdir(exist_ok=True)
    return folder_url(path)


def is_a_default(url: str) -> bool:
    """Whether this is the default folder of some workspace."""
    return bool(re.fullmatch(r"file://.*/workspaces/[0-9a-f]{16}/backend", display_url(url)))


def display_url(url: str) -> str:
    """The URL without a password or options: fit to show, and the same for everyone who shares the backend."""
    return re.sub(r"://[^/]*@", "://", url.partition("?")[0]).rstrip("/")


def folder_of(workspace: Workspace, url: str) -> Path | None:
    """The folder that a URL names, if it names one."""
    if not url.startswith("file://"):
        return None
    return workspace.root / Path(unquote(url.removeprefix("file://").partition("?")[0])).expanduser()


def folder(workspace: Workspace) -> Path | None:
    """The backend's folder, if it is one."""
    return folder_of(workspace, url(workspace))


def is_same(workspace: Workspace, one: str, other: str) -> bool:
    first, second = folder_of(workspace, one), folder_of(workspace, other)
    return first.resolve() == second.resolve() if first and second else display_url(one) == display_url(other)


def user_override(workspace: Workspace) -> str | None:
    """PULUMI_BACKEND_URL, unless `tpi env` set it.

    A shell that has lost FROM_ENV still shows, on its PATH, for which other workspace `tpi env` ran.
    """
    chosen = os.environ.get(VARIABLE)
    programs = (Path(each) for each in os.environ.get("PATH", "").split(os.pathsep) if each.endswith("/.tpi/bin"))
    others = (key_of(each.parents[1]) for each in programs if each.parents[1] != workspace.root)
    if not chosen or chosen == os.environ.get(FROM_ENV):
        return None
    return None if any(chosen.endswith(f"/workspaces/{key}/backend") for key in others) else chosen


def url(workspace: Workspace) -> str:
    """The workspace's backend: the team's own choice, in Pulumi's order of precedence, or else the default folder."""
    if chosen := os.environ.get(OF_WORKSPACE) or user_override(workspace):
        return chosen
    settings = project(workspace)
    if chosen := settings["backend_url"]:
        return chosen
    # Logging in for another project's sake must not take the workspace from the stacks that it already has.
    in_use = any(workspace.state_folder().glob("backend/.pulumi/stacks/*/*.json*"))
    if not in_use and not settings["is_local"] and (login := stored_login()):
        return login
    return default_url(workspace)


def is_unchosen(workspace: Workspace) -> bool:
    """Whether the state is in the default folder only because nobody has said where it should be."""
    is_default = url(workspace) == default_url(workspace)
    return is_default and not user_override(workspace) and not project(workspace)["is_local"]


def stored_login() -> str | None:
    """The backend of this person's `pulumi login`, or of their access token, unless that is a default folder."""
    home = os.environ.get("PULUMI_CREDENTIALS_PATH") or os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi"
    try:
        current = (parsing.read(pulumi.Credentials, Path(home, "credentials.json")) or {}).get("current", "")
    except (OSError, parsing.Damaged) as error:
        log.warning("Cannot tell where Pulumi is logged in: %s", error)
        current = ""
    if current and current != "file://~" and not is_a_default(current):
        return current
    return _CLOUD if os.environ.get("PULUMI_ACCESS_TOKEN") else None


def _record_of_use(workspace: Workspace, url: str) -> Path:
    return workspace.state_folder() / "backends" / hashlib.sha256(display_url(url).encode()).hexdigest()[:16]


def remember(workspace: Workspace, url: str) -> None:
    """Note that a backend has stacks, so that they stay in sight whatever backend the workspace is given next."""
    if url != default_url(workspace):
        write_if_changed(_record_of_use(workspace, url), url, mode=0o600)


def forget(workspace: Workspace, url: str) -> None:
    _record_of_use(workspace, url).unlink(missing_ok=True)


def remembered(state_folder: Path) -> list[str]:
    """The backends that `remember` has noted for a workspace."""
    return list(filter(None, map(read_or_empty, sorted(state_folder.glob("backends/[!.]*")))))


def earlier_urls(workspace: Workspace, current: str) -> list[str]:
    """The other backends in which this machine may have stacks of the workspace."""
    every = [default_url(workspace), *remembered(workspace.state_folder())]
    return [other for other in every if not is_same(workspace, other, current)]


def engine_url(workspace: Workspace) -> str:
    """In a program or a provider: the backend that the engine above it is using."""
    return os.environ.get(VARIABLE) or url(workspace)


def refuse_anothers_default(workspace: Workspace) -> None:
    """Raise if the shell still names another workspace's state, as it does after `cd` from that one to this."""
    if OF_WORKSPACE in os.environ or user_override(workspace):
        return
    if engine_url(workspace) not in (current := url(workspace), *earlier_urls(workspace, current)):
        raise TpiError(
            f'{VARIABLE} names the state of another workspace than {workspace.root}. Run eval "$(tpi env)" here.'
        )
