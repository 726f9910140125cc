"""The two sides of a plan: the workspace's files, and either a commit or what was last applied."""

import contextlib
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import tpi.deploys
from tpi.deploys import revision
from tpi.errors import TpiError
from tpi.spec import names, policy
from tpi.spec.cluster import ClusterSpec
from tpi.spec.reading import decode, read_text
from tpi.spec.stack_file import Spec, parse_spec
from tpi.workspace import applied, git
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack


class Version(NamedTuple):
    """One stack on one side. `spec` is None if its file is wrong, and `error` then says how."""

    spec: Spec | None
    files: dict[str, str] = {}  # Of its deploys, each with git's id for its contents.
    error: str | None = None


Side = dict[str, Version]


def path_of(stack: str) -> Path:
    return Path("stacks", f"Pulumi.{stack}.yaml")


_parse = cache(parse_spec)  # Most files are the same on both sides.


def _deploys(workspace: Workspace, spec: Spec, with_tpis: bool) -> list[str]:
    """In a clone of tpi, its own deploys are the workspace's too."""
    if not isinstance(spec, ClusterSpec):
        return []
    own = with_tpis and Path(tpi.deploys.__file__).resolve().parent == workspace.root / "deploys"
    return [*spec.deploys, *["deploys/plans.py"] * own]


def of_files(workspace: Workspace, *, as_git_would: bool) -> Side:
    side, clusters = {}, workspace.cluster_ids()
    ids = workspace.stack_ids()
    hidden = git.ignored(workspace.root, (str(path_of(stack)) for stack in ids)) if as_git_would else set()
    for stack in (stack for stack in ids if str(path_of(stack)) not in hidden):
        try:
            if as_git_would and workspace.stack_file(stack).is_symlink():
                raise TpiError(f"{path_of(stack)} is a symlink, whose changes git does not show. Make it a file.")
            spec = _parse(read_text(workspace.stack_file(stack)), path_of(stack))
            names.check_id(stack, clusters if isinstance(spec, ClusterSpec) else ())
            side[stack] = Version(spec, revision.team_files(workspace.root, _deploys(workspace, spec, as_git_would)))
        except TpiError as error:
            side[stack] = Version(
                None, error=str(error).replace(f"{workspace.root}/", "").replace(f" in {workspace.root}", "")
            )
    if as_git_would:
        hidden = git.ignored(workspace.root, {path for version in side.values() for path in version.files})
        for stack, version in side.items():
            files = {path: _as_git(workspace, path, blob) for path, blob in version.files.items() if path not in hidden}
            side[stack] = version._replace(files=files)
    return side


def _as_git(workspace: Workspace, path: str, blob: str) -> str:
    file = workspace.root / path
    return revision.blob_id(os.fsencode(os.readlink(file))) if file.is_symlink() else blob


def of_commit(workspace: Workspace, commit: str) -> tuple[Side, str]:
    """And the text of its policy."""
    tree, side = git.tree(workspace.root, commit), {}
    ids = {path: Path(path).stem.removeprefix("Pulumi.") for path in tree if path.startswith("stacks/Pulumi.")}
    ids = {path: stack for path, stack in ids.items() if path == str(path_of(stack))}
    contents = git.contents(workspace.root, (tree[path] for path in (*ids, policy.FILE) if path in tree))
    for path, stack in ids.items():
        try:
            spec = _parse(decode(contents[tree[path]], Path(path)), Path(path), as_stored=True)
        except TpiError as error:
            side[stack] = Version(None, error=str(error))
            continue
        deploys = _deploys(workspace, spec, True)
        files = {name: blob for deploy in deploys for name, blob in tree.items() if revision.covers(deploy, name)}
        side[stack] = Version(spec, files)
    with contextlib.suppress(TpiError, KeyError):
        return side, decode(contents[tree[policy.FILE]], Path(policy.FILE))
    return side, ""


def of_state(found: dict[str, Stack]) -> Side:
    return {name: Version(*its) for name, stack in found.items() if (its := applied.of(stack))}
