"""Orphans: stacks that are up though this workspace's state lacks them. They are shown, and never made twice."""

import fnmatch
import logging
import os
from typing import NamedTuple, TypeGuard

from tpi import providers
from tpi.clusters import known
from tpi.clusters.stack_info import StackInfo, join_reasons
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

log = logging.getLogger(__name__)

ORPHANED = "ORPHANED"
SAME_NAME = "TPI_SAME_NAME"  # Ids, or patterns, of stacks to make whatever else has their name.


class AlreadyUp(TpiError):
    """A stack is about to be made, and an orphan has its name."""


class Namesake(NamedTuple):
    """Something that is up and is labelled with a stack's name."""

    uuid: str
    owner: Owner


def _has_own_server(spec: Spec) -> TypeGuard[StorageSpec]:
    """Whether it is a bucket on an S3 server that the stack file names. No provider can find such a one."""
    return isinstance(spec, StorageSpec) and bool(spec.s3)


def _labels(stack: str, spec: Spec) -> list[Label]:
    if _has_own_server(spec):
        return s3_bucket.labels(stack, spec)
    return providers.get(spec.provider).find(stack, spec)


def _is_refused_if_taken(spec: Spec) -> bool:
    return _has_own_server(spec) or providers.get(spec.provider).refuses_taken_names


def examine(stack: str, spec: Spec, uuid: str) -> Found:
    """What `tpi state adopt` has to know of the orphan that has this UUID."""
    if _has_own_server(spec):
        return Found(uuid)
    return providers.get(spec.provider).examine(stack, spec, uuid, known.by_uuid(uuid))


def is_borrowed(stack: str, spec: Spec) -> bool:
    """Whether tpi makes nothing for it, so that nothing has labels, and making it again loses nothing."""
    if isinstance(spec, NetworkSpec):
        return spec.table.is_borrowed
    return isinstance(spec, StorageSpec) and spec.as_planned(stack).is_borrowed


def namesakes(workspace: Workspace, stack: str, spec: Spec) -> list[Namesake]:
    """All that carries the name of a stack that the state lacks."""
    labels = [] if is_borrowed(stack, spec) else _labels(stack, spec)
    return [Namesake(label.uuid, owners.find_owner(workspace, stack, label)) for label in labels]


def _namesakes_unless_allowed(workspace: Workspace, stack: str, spec: Spec) -> list[Namesake]:
    if any(fnmatch.fnmatchcase(stack, each.strip()) for each in os.environ.get(SAME_NAME, "").split(",")):
        return []
    return namesakes(workspace, stack, spec)


def remedy(stack: str, owner: Owner) -> str:
    """How to get an orphan back into this workspace's state, as sentences without the last full stop."""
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


def _up_elsewhere(stack: str, url: str) -> str:
    message = f"Another '{stack}' is up, whose state is in {backend.display_url(url)}"
    if backend.is_a_default(url):
        return message
    return f"{message}. If that is this workspace's state, run `tpi init --backend {backend.display_url(url)}`"


def require_none(workspace: Workspace, stack: str, spec: Spec, *, only_if_seen: bool = False) -> list[str]:
    """Raise AlreadyUp if an orphan has the name of a stack that is about to be made.

    Gives what to say of other workspaces' stacks of that name. With `only_if_seen`, as in a preview, a provider that
    cannot be asked is no reason to refuse.
    """
    try:
        found = _namesakes_unless_allowed(workspace, stack, spec)
    except TpiError as error:
        if not only_if_seen and not _is_refused_if_taken(spec):
            raise
        log.info("Cannot tell whether '%s' is up already: %s", stack, error)
        return []
    if lost := [each.owner for each in found if not each.owner.in_use]:
        message = f"'{stack}' is up already, and this workspace's state lacks it. {remedy(stack, lost[0])}."
        if not _is_refused_if_taken(spec):
            message += f" To make a second one on purpose, set {SAME_NAME}={stack}."
        raise AlreadyUp(message)
    return [f"{_up_elsewhere(stack, each.owner.url)}." for each in found if each.owner.url]


def require_new(workspace: Workspace, stack: str, spec: Spec) -> list[str]:
    """Like `require_none`, for a create. That may also finish one which was cut off, and which the state has."""
    recorded = stacks.read(workspace, stack).get(stack)
    return [] if recorded and recorded.identity else require_none(workspace, stack, spec)


def refine_status(
    workspace: Workspace, stack: Stack, spec: Spec | None, status: str, reason: str | None
) -> tuple[str, str | None]:
    """Add to a stack's status and reason what only the provider's labels or an earlier backend can tell."""
    if stack.namesake:
        return status, join_reasons(reason, str(stacks.duplicate_name_error(stack.name, stack.namesake)).rstrip("."))
    if stack.earlier_backend and stack.identity:
        left = f"its state is still in {backend.display_url(stack.earlier_backend)}. `tpi state move` brings it over"
        return status, join_reasons(reason, left)
    if status != "PENDING" or not spec:
        return status, reason
    try:
        found = _namesakes_unless_allowed(workspace, stack.name, spec)
    except TpiError as error:
        return status, join_reasons(reason, f"cannot tell whether it is up already: {str(error).splitlines()[0]}")
    if lost := [each.owner for each in found if not each.owner.in_use]:
        orphaned = f"it is up, and this workspace's state lacks it. {remedy(stack.name, lost[0])}"
        return ORPHANED, join_reasons(reason, orphaned)
    shared = [each.owner.url for each in found if each.owner.url and not backend.is_a_default(each.owner.url)]
    return status, join_reasons(reason, *(_up_elsewhere(stack.name, url) for url in shared))


def refuse_if_orphaned(stack: StackInfo) -> None:
    """Raise for an orphan. Call this before saying that a stack is not up."""
    if stack["status"] == ORPHANED:
        raise TpiError(f"'{stack['id']}': {stack['reason']}.")
