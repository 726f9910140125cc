"""The two sides of a plan: the workspace's files, and either a commit or what was last applied."""

import logging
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

log = logging.getLogger(__name__)


class Version(NamedTuple):
    """One stack on one side. `spec` is None if its file is wrong, and `error` then says how."""

    spec: Spec | None
    files: dict[str, str] = {}  # Of its deploys, each with git's id for its contents.
    error: str = ""


Side = dict[str, Version]


def path_of(stack: str) -> Path:
    """A stack's file, relative to the workspace."""
    return Path("stacks", f"Pulumi.{stack}.yaml")


_parse = cache(parse_spec)  # Most files are the same on both sides.


def _deploys(workspace: Workspace, spec: Spec, *, with_tpis_own: bool) -> list[str]:
    """The paths of a stack's deploys. In a clone of tpi, its own deploys are the workspace's too."""
    if not isinstance(spec, ClusterSpec):
        return []
    if with_tpis_own and Path(tpi.deploys.__file__).resolve().parent == workspace.root / "deploys":
        return [*spec.deploys, "deploys/plans.py"]
    return spec.deploys


def read_files(workspace: Workspace, *, as_git_would: bool) -> Side:
    """The stacks as the workspace's files have them now. `as_git_would` sees only what a commit of them would have."""
    ids, clusters = workspace.stack_ids(), workspace.cluster_ids()
    if as_git_would:
        ignored = git.ignored(workspace.root, (str(path_of(stack)) for stack in ids))
        ids = [stack for stack in ids if str(path_of(stack)) not in ignored]
    side = {stack: _read_file(workspace, stack, clusters, as_git_would) for stack in ids}
    if as_git_would:
        ignored = git.ignored(workspace.root, {path for version in side.values() for path in version.files})
        for stack, version in side.items():
            files = {
                path: _git_id(workspace, path, blob) for path, blob in version.files.items() if path not in ignored
            }
            side[stack] = version._replace(files=files)
    return side


def _read_file(workspace: Workspace, stack: str, clusters: list[str], as_git_would: bool) -> Version:
    if as_git_would and workspace.stack_file(stack).is_symlink():
        return Version(None, error=f"{path_of(stack)} is a symlink, whose changes git does not show. Make it a file.")
    try:
        spec = _parse(read_text(workspace.stack_file(stack)), path_of(stack))
        names.check_id(stack, clusters if isinstance(spec, ClusterSpec) else ())
        if isinstance(spec, ClusterSpec):
            spec.require_names_fit(stack)
        return Version(spec, revision.team_files(workspace.root, _deploys(workspace, spec, with_tpis_own=as_git_would)))
    except TpiError as error:
        return Version(None, error=str(error).replace(f"{workspace.root}/", "").replace(f" in {workspace.root}", ""))


def _git_id(workspace: Workspace, path: str, blob: str) -> str:
    """Git stores a symlink's own text, and not the contents of its target."""
    file = workspace.root / path
    return revision.blob_id(os.fsencode(os.readlink(file))) if file.is_symlink() else blob


def read_commit(workspace: Workspace, commit: str) -> tuple[Side, str]:
    """The stacks as a commit has them, and the text of its policy."""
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
        deploys = _deploys(workspace, spec, with_tpis_own=True)
        files = {name: blob for deploy in deploys for name, blob in tree.items() if revision.covers(deploy, name)}
        side[stack] = Version(spec, files)
    try:
        return side, decode(contents.get(tree.get(policy.FILE, ""), b""), Path(policy.FILE))
    except TpiError as error:
        log.warning("The base commit's policy is taken to be empty: %s", error)
        return side, ""


def from_state(state: dict[str, Stack]) -> Side:
    """The stacks as their last whole updates applied them."""
    return {
        name: Version(last.spec, last.files) for name, stack in state.items() if (last := applied.from_stack(stack))
    }
