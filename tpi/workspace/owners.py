"""Which state, if any, has something that this workspace's does not."""

import re
from pathlib import Path
from typing import NamedTuple

from tpi import paths
from tpi.errors import TpiError
from tpi.files import read_or_nothing, write_if_changed
from tpi.providers.found import Label
from tpi.remote import aws_api
from tpi.workspace import backend, folder, stacks
from tpi.workspace.folder import Workspace


class Owner(NamedTuple):
    url: str | None = None  # The backend that has it, if tpi can see one.
    in_use: bool = False  # Whether that is another workspace's, and not a folder that was left or restored.
    is_gone: bool = False  # Whether the state that had it is known to have lost it.


def _note(uuid: str) -> Path:
    """Outside TPI_HOME, so that it outlasts one, and tells several apart. Without it, tpi only asks for more."""
    return paths.cache() / "owners" / uuid


def note(uuid: str, workspace: Workspace | None) -> None:
    """Only a folder is noted. A stack that has left a shared backend may have been moved by someone else."""
    if workspace:
        if path := backend.folder(workspace):
            write_if_changed(_note(uuid), f"{backend.folder_url(path)}\n{workspace.root}", mode=0o600)
        else:
            forget(uuid)


def forget(uuid: str) -> None:
    _note(uuid).unlink(missing_ok=True)


def of(workspace: Workspace, stack: str, label: Label) -> Owner:
    written = read_or_nothing(_note(label.uuid)) if re.fullmatch(r"[0-9a-f-]{36}", label.uuid) else ""
    noted, _, noted_root = written.partition("\n")
    noted_folder = backend.folder_of(workspace, noted)
    homes = [paths.state("workspaces")]
    if noted_folder and backend.is_a_default(noted):  # Its workspace may have moved since.
        homes.append(noted_folder.parents[1])
    state_folders = [each for home in homes for each in sorted(home.glob("*"))]
    urls = [
        *(backend.folder_url(each / "backend") for each in state_folders),
        noted,
        _labelled_bucket(label),
        *(url for each in state_folders for url in backend.remembered(each)),
    ]
    is_gone = bool(noted_folder)
    for url in dict.fromkeys(filter(None, urls)):
        try:
            found = stacks.read_at(workspace, url, stack).get(stack)
        except (TpiError, OSError):
            is_gone = is_gone and url != noted
            continue
        if found and found.identity and label.uuid in ("", found.identity["uuid"]):
            if backend.is_a_default(url) and (path := backend.folder_of(workspace, url)):
                return Owner(url, in_use=folder.user_of(path.parent) not in (None, workspace))
            return Owner(url, in_use=(url, noted_root) != (noted, str(workspace.root)))
    return Owner(is_gone=is_gone)


def _labelled_bucket(label: Label) -> str | None:
    """Anyone in the account can write a tag, so no other kind of URL is followed."""
    if not (match := re.fullmatch(r"s3://([\w.-]+)(/[\w./-]*)?", label.state or "")):
        return None
    try:
        region = aws_api.bucket_region(match[1], aws_api.usual_region())
    except TpiError:
        return None
    return region and f"{label.state}?region={region}"
