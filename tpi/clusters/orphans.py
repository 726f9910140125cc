"""Stacks that are up though this workspace's state lacks them: showing them, and never making a second."""

import fnmatch
import os
from typing import Any, NamedTuple, TypeGuard

from tpi import providers
from tpi.errors import TpiError
from tpi.providers import s3_bucket
from tpi.providers.discovery import Found, Label
from tpi.spec.network import NetworkSpec
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.workspace import backend, owners, stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.owners import Owner
from tpi.workspace.stacks import Stack

ORPHANED = "ORPHANED"
SAME_NAME = "TPI_SAME_NAME"  # Ids, or patterns, of stacks to make whatever else has their name.


class Namesake(NamedTuple):
    uuid: str
    owner: Owner


def _has_own_server(spec: Spec) -> TypeGuard[StorageSpec]:
    """Such a bucket has no labels, on any provider."""
    return isinstance(spec, StorageSpec) and bool(spec.s3)


def _labels(stack: str, spec: Spec) -> list[Label]:
    if _has_own_server(spec):
        return s3_bucket.labels(stack, spec)
    return providers.get(spec.provider).find(stack, spec)


def _is_refused_if_taken(spec: Spec) -> bool:
    return _has_own_server(spec) or providers.get(spec.provider).refuses_taken_names


def examine(stack: str, spec: Spec, uuid: str) -> Found:
    return Found(uuid) if _has_own_server(spec) else providers.get(spec.provider).examine(stack, spec, uuid)


def is_borrowed(stack: str, spec: Spec) -> bool:
    """Whether tpi makes nothing for it, so that nothing has labels, and making it again loses nothing."""
    if isinstance(spec, NetworkSpec):
        return spec.table.is_borrowed
    return isinstance(spec, StorageSpec) and spec.as_planned(stack).is_borrowed


def namesakes(workspace: Workspace, stack: str, spec: Spec) -> list[Namesake]:
    """All that carries the name of a stack that the state lacks."""
    labels = [] if is_borrowed(stack, spec) else _labels(stack, spec)
    return [Namesake(label.uuid, owners.of(workspace, stack, label)) for label in labels]


def _unless_waived(workspace: Workspace, stack: str, spec: Spec) -> list[Namesake]:
    if any(fnmatch.fnmatchcase(stack, each.strip()) for each in os.environ.get(SAME_NAME, "").split(",")):
        return []
    return namesakes(workspace, stack, spec)


def remedy(stack: str, owner: Owner) -> str:
    if owner.url:
        return (
            f"Its state is in a folder that no other workspace uses. `tpi state move --from {owner.url}` brings it here"
        )
    if owner.is_gone:
        return f"Its state is gone. `tpi state adopt {stack}` takes it back"
    return (
        "tpi cannot tell whether another state has it, such as a teammate's. "
        f"If none does, `tpi state adopt {stack} --take` takes it back"
    )


def _of_another(stack: str, url: str) -> str:
    said = f"Another '{stack}' is up, whose state is in {backend.place(url)}"
    if backend.is_a_default(url):
        return said
    return f"{said}. If that is this workspace's state, run `tpi init --backend {backend.place(url)}`"


def require_none(workspace: Workspace, stack: str, spec: Spec, *, only_if_seen: bool = False) -> list[str]:
    """Before a stack that the state lacks is made. Gives what to say of other workspaces' stacks of its name.

    With `only_if_seen`, as in a preview, a provider that cannot be asked is no reason to refuse.
    """
    try:
        every = _unless_waived(workspace, stack, spec)
    except TpiError:
        if only_if_seen or _is_refused_if_taken(spec):
            return []
        raise
    for each in (each for each in every if not each.owner.in_use):
        another = "" if _is_refused_if_taken(spec) else f" To make a second one on purpose, set {SAME_NAME}={stack}."
        raise TpiError(
            f"'{stack}' is up already, and this workspace's state lacks it. {remedy(stack, each.owner)}.{another}"
        )
    return [f"{_of_another(stack, each.owner.url)}." for each in every if each.owner.url]


def require_new(workspace: Workspace, stack: str, spec: Spec) -> list[str]:
    """For a create, which may also finish one that was cut off."""
    recorded = stacks.read(workspace, stack).get(stack)
    return [] if recorded and recorded.identity else require_none(workspace, stack, spec)


def amend(workspace: Workspace, stack: Stack, spec: Spec | None, shown: dict[str, Any]) -> dict[str, Any]:
    """A stack as `list` and `info` show it, with what only its labels or an earlier backend can tell."""
    status, reasons = shown["status"], [shown["reason"]]
    if stack.namesake:
        reasons.append(str(stacks.two_of(stack.name, stack.namesake)).rstrip("."))
    elif stack.elsewhere and stack.identity:
        reasons.append(f"its state is still in {backend.place(stack.elsewhere)}. `tpi state move` brings it over")
    elif status == "PENDING" and spec:
        try:
            every = _unless_waived(workspace, stack.name, spec)
        except TpiError as error:
            every = []
            reasons.append(f"cannot tell whether it is up already: {str(error).splitlines()[0]}")
        if lost := [each.owner for each in every if not each.owner.in_use]:
            status = ORPHANED
            reasons.append(f"it is up, and this workspace's state lacks it. {remedy(stack.name, lost[0])}")
        else:
            shared = (url for each in every if (url := each.owner.url) and not backend.is_a_default(url))
            reasons += [_of_another(stack.name, url) for url in shared]
    return shown | {"status": status, "reason": "; ".join(filter(None, reasons)) or None}


def refuse_to_pass_over(shown: dict[str, Any]) -> None:
    """For whatever would otherwise say that it is not up."""
    if shown["status"] == ORPHANED:
        raise TpiError(f"'{shown['id']}': {shown['reason']}.")
