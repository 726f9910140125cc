"""Finding the state that has a stack which is up, and which this workspace's state lacks."""

import logging
import re
from pathlib import Path
from typing import NamedTuple, Protocol

from tpi import paths
from tpi.errors import TpiError
from tpi.files import read_or_empty, write_if_changed
from tpi.workspace import backend, folder, s3_backend, stacks
from tpi.workspace.folder import Workspace

log = logging.getLogger(__name__)


class Label(Protocol):
    """What a provider has read on something that is up."""

    @property
    def uuid(self) -> str:
        """Its stack's UUID. Empty if it has no room for one."""

    @property
    def state(self) -> str | None:
        """The backend that it says it is in."""


class Owner(NamedTuple):
    """Where a stack's state is."""

    url: str | None = None  # The backend that has it, if tpi can see one.
    in_use: bool = False  # Whether that is another workspace's, and not a folder that was left or restored.
    is_gone: bool = False  # Whether the state that had it is known to have lost it.


def _note_file(uuid: str) -> Path:
    """The file that says which folder had a stack's state.

    It is outside TPI_HOME, so that it outlasts one, and tells several apart. Without it, tpi only asks for more.
    """
    return paths.cache() / "owners" / uuid


def record(uuid: str, workspace: Workspace | None) -> None:
    """Record that this workspace's backend has a stack, if the backend is a folder.

    A stack that has left a shared backend may have been moved by someone else, so a note of that would mislead.
    """
    if workspace:
        if path := backend.folder(workspace):
            write_if_changed(_note_file(uuid), f"{backend.folder_url(path)}\n{workspace.root}", mode=0o600)
        else:
            forget(uuid)


def forget(uuid: str) -> None:
    _note_file(uuid).unlink(missing_ok=True)


def find_owner(workspace: Workspace, stack: str, label: Label) -> Owner:
    """Look for a stack in every backend that this machine knows of."""
    written = read_or_empty(_note_file(label.uuid)) if re.fullmatch(r"[0-9a-f-]{36}", label.uuid) else ""
    noted, _, noted_root = written.partition("\n")
    noted_folder = backend.folder_of(workspace, noted)
    homes = [paths.state("workspaces")]
    if noted_folder and backend.is_a_default(noted):  # Its workspace may have moved since.
        homes.append(noted_folder.parents[1])
    state_folders = [each for home in homes for each in sorted(home.glob("*"))]
    urls = [
        *(backend.folder_url(each / "backend") for each in state_folders),
        noted,
        s3_backend.url_from_tag(label.state or ""),
        *(url for each in state_folders for url in backend.remembered(each)),
    ]
    is_gone = bool(noted_folder)
    for url in dict.fromkeys(filter(None, urls)):
        try:
            found = stacks.read_at(workspace, url, stack).get(stack)
        except (TpiError, OSError) as error:
            log.info("Cannot look for '%s' in %s: %s", stack, backend.display_url(url), error)
            is_gone = is_gone and url != noted
            continue
        if found and found.identity and label.uuid in ("", found.identity["uuid"]):
            if backend.is_a_default(url) and (path := backend.folder_of(workspace, url)):
                return Owner(url, in_use=folder.workspace_of(path.parent) not in (None, workspace))
            return Owner(url, in_use=(url, noted_root) != (noted, str(workspace.root)))
    return Owner(is_gone=is_gone)
