"""Networks as `tpi network list` shows them, and as the stacks that are in one find it."""

from typing import Any

from tpi import text
from tpi.clusters import orphans, stack_lookup
from tpi.errors import NotFound, TpiError
from tpi.formats import resource_types
from tpi.spec import names, network
from tpi.spec.stack_file import StackFile
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

READY = "READY"

Shown = dict[str, Any]


def still_used(network_id: str, users: list[str]) -> TpiError:
    return TpiError(f"Network '{network_id}' still holds {text.some(users)}. Destroy what is in it first.")


def descriptor(workspace: Workspace, network_id: str) -> dict[str, Any] | None:
    found: dict[str, Any] | None = None
    if stack := stacks.read(workspace, names.check_id(network_id)).get(network_id):
        found = stack.output(resource_types.NETWORK_GUARD).get("descriptor")
    return found


def require_ready(workspace: Workspace, network_id: str) -> dict[str, Any]:
    if found := descriptor(workspace, network_id):
        return found
    if network_id in workspace.stack_ids():
        orphans.refuse_to_pass_over(info(workspace, network_id))
    raise NotFound(f"Network '{network_id}' is not up. `tpi network create --name {network_id}` brings it up.")


def list_networks(workspace: Workspace) -> list[Shown]:
    found = stacks.read(workspace)
    return [describe(workspace, stack, found) for stack in stacks.of_kind(workspace, found, "network")]


def info(workspace: Workspace, network_id: str) -> Shown:
    found = stacks.read(workspace)
    return describe(workspace, stack_lookup.find(workspace, network_id, "network", found), found)


def describe(workspace: Workspace, stack: Stack, found: dict[str, Stack]) -> Shown:
    status, reason = stacks.phase(stack, resource_types.NETWORK_IDENTITY) or (READY, None)
    guard = stack.output(resource_types.NETWORK_GUARD)
    made, spec = guard.get("descriptor", {}), None
    try:
        spec = None if stack.identity else StackFile(workspace.stack_file(stack.name)).network()
    except TpiError as error:
        reason = str(error)
    described = {
        "id": stack.name,
        "status": status,
        "reason": reason,
        "provider": network.PROVIDER,
        **{key: made.get(key) for key in ("uuid", "region", "vpc", "nat")},
        "zones": sorted(made.get("zones", ())),
        "deletion_protection": guard.get("deletion_protection", False),
        "used_by": stacks.on_network(found, made["uuid"]) if made else [],
        "stack_file": str(workspace.stack_file(stack.name)),
    }
    return orphans.amend(workspace, stack, spec, described)
