"""Keeping a workspace's state where others, and another laptop, can reach it."""

import hashlib
import os
import re
import secrets

from tpi import text
from tpi.errors import BadInput, NotFound, TpiError
from tpi.files import locked, read_or_empty, write_if_changed
from tpi.formats.providers import traits_of
from tpi.spec.stack_file import YamlFile
from tpi.text import Say
from tpi.workspace import backend, git, s3_backend, stacks
from tpi.workspace.folder import PROJECT_FILE, Workspace


def validate_url(url: str, argument: str) -> str:
    """A backend as the user gave it in `argument`, if it is a URL that can be committed, or LOCAL."""
    if url.lower() == backend.LOCAL:
        return backend.LOCAL
    if not re.fullmatch(r"(s3|gs|azblob|https)://[\w.-]+([/?:]\S*)?|file:///.+", url) or "@" in url:
        raise BadInput(f"{argument}: expected a URL such as s3://BUCKET/FOLDER, with no password in it, or `local`.")
    return url


def share(workspace: Workspace, url: str, region: str | None, say: Say) -> None:
    """Give the workspace another backend, unless the present one has stacks that are up."""
    url, present = validate_url(url, "--backend"), backend.url(workspace)
    if not backend.is_same(workspace, backend.default_url(workspace) if url == backend.LOCAL else url, present):
        try:
            live = [name for name, stack in stacks.read_at(workspace, present).items() if stack.identity]
        except NotFound:  # Its bucket has gone.
            live = []
        if live:
            raise TpiError(
                f"The present backend has {text.some(live)}, which other clones would lose sight of. "
                f"`tpi state move '{url}'` takes them along."
            )
    choose(workspace, url, region, say)
    if (own := backend.user_override(workspace)) and not backend.is_same(workspace, own, url):
        say(f"{backend.VARIABLE} overrides that in this shell. Unset it.")


def choose(workspace: Workspace, url: str, region: str | None, say: Say) -> None:
    """Write a backend in Pulumi.yaml, once its bucket or folder exists."""
    if s3_backend.is_on_aws(url):
        url = s3_backend.prepare(url, region, say)
    elif folder := backend.folder_of(workspace, url):
        folder.mkdir(parents=True, exist_ok=True)
    project = YamlFile(workspace.root / PROJECT_FILE)
    if url == backend.LOCAL:
        project.data.pop("backend", None)
        project.data[backend.LOCAL_KEY] = backend.LOCAL
    else:
        project.data.pop(backend.LOCAL_KEY, None)
        project.data["backend"] = {"url": url}
    project.save()
    say(f"State now goes to {'a folder on this machine' if url == backend.LOCAL else url}. Commit {PROJECT_FILE}.")


def default_shared_url(workspace: Workspace, region: str) -> str:
    """Where a workspace's state goes when it leaves the default folder: to a `pulumi login`, or to its own bucket."""
    return backend.stored_login() or s3_backend.default_url(region, _bucket_key(workspace))


def _bucket_key(workspace: Workspace) -> str:
    """The end of the bucket's name. It is the same in every clone, even before one of them has committed that."""
    # Everyone who tries tpi has a clone of its repository, and they are no team.
    if not (workspace.root / "tpi/workspace").is_dir() and (origin := git.origin(workspace.root, PROJECT_FILE)):
        return hashlib.sha256(os.fsencode(origin)).hexdigest()[:12]
    kept = workspace.state_folder() / "bucket-key"
    key = read_or_empty(kept) or secrets.token_hex(6)
    write_if_changed(kept, key)
    return key


def needs_a_bucket(workspace: Workspace) -> bool:
    """Whether a new billed stack would be the first, on a laptop that nobody has chosen for it.

    Where some are up already, it joins them: a cluster is no safer than its network's state.
    """
    if not backend.is_unchosen(workspace):
        return False
    providers = [stack.identity.get("provider") for stack in stacks.read(workspace).values()]
    return not any(traits_of(provider).state_in_s3 for provider in providers if provider)


def notice_before_renting(workspace: Workspace) -> list[str]:
    """What to say of the state, in the question before a billed stack is made."""
    if needs_a_bucket(workspace):
        where = backend.stored_login() or "a private, versioned S3 bucket"
        return [f"This workspace's state will go to {where}. `tpi init --backend` chooses another place."]
    if backend.is_a_default(backend.url(workspace)):
        return ["The record of what you rent will be on this machine alone. `tpi state move` keeps it in AWS."]
    return []


def switch_to_shared_backend(workspace: Workspace, stack: str, region: str, say: Say) -> None:
    """Give the workspace a shared backend before its first billed stack is made.

    Stacks that are up stay in the folder, and in sight, until they move.
    """
    with locked(workspace.state_folder() / ".backend.lock"):
        if not needs_a_bucket(workspace):
            return
        choose(workspace, default_shared_url(workspace, region), region, say)
    found = stacks.read(workspace)
    if stack in found and found[stack].identity:
        raise TpiError(f"Another clone of this workspace has made '{stack}' already. It is in sight here now.")
    if left := [name for name, each in found.items() if each.identity and each.earlier_backend]:
        say(f"The state of {text.some(left)} stays on this machine until you run `tpi state move`.")
