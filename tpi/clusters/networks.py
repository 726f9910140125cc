"""Networks as `tpi network list` shows them, and as the stacks that are in one find it."""

from tpi import text
from tpi.clusters import orphans, stack_lookup
from tpi.clusters.stack_info import StackInfo
from tpi.errors import NotFound, TpiError
from tpi.formats import resource_types
from tpi.formats.network_descriptor import NetworkDescriptor
from tpi.spec import names, network
from tpi.spec.stack_file import StackFile
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

READY = "READY"


class NetworkInfo(StackInfo):
    """An entry of `tpi network list --json`. What is None or empty is known only once it is up."""

    provider: str
    uuid: str | None
    region: str | None
    vpc: str | None
    nat: bool | None  # Whether tpi made the VPC, and with it a NAT gateway.
    zones: list[str]
    deletion_protection: bool
    used_by: list[str]  # The ids of the clusters and volumes that are in it.
    stack_file: str


def still_used(network_id: str, users: list[str]) -> TpiError:
    """The refusal to destroy a network that these stacks are in."""
    return TpiError(f"Network '{network_id}' still holds {text.some(users)}. Destroy what is in it first.")


def descriptor(workspace: Workspace, network_id: str) -> NetworkDescriptor | None:
    """A network's descriptor, or None if it is not up."""
    stack = stacks.read(workspace, names.check_id(network_id)).get(network_id)
    return stack.output(resource_types.NETWORK_GUARD).get("descriptor") if stack else None


def require_ready(workspace: Workspace, network_id: str) -> NetworkDescriptor:
    if found := descriptor(workspace, network_id):
        return found
    if network_id in workspace.stack_ids():
        orphans.refuse_if_orphaned(info(workspace, network_id))
    raise NotFound(f"Network '{network_id}' is not up. `tpi network create --name {network_id}` brings it up.")


def list_networks(workspace: Workspace) -> list[NetworkInfo]:
    found = stacks.read(workspace)
    return [describe(workspace, stack, found) for stack in stacks.list_by_kind(workspace, found, "network")]


def info(workspace: Workspace, network_id: str) -> NetworkInfo:
    found = stacks.read(workspace)
    return describe(workspace, stack_lookup.find(workspace, network_id, "network", found), found)


def describe(workspace: Workspace, stack: Stack, found: dict[str, Stack]) -> NetworkInfo:
    """Describe one network. `found` has all the workspace's stacks, among which are those that use it."""
    status, reason = stacks.unfinished_status(stack, resource_types.NETWORK_IDENTITY) or (READY, None)
    guard = stack.output(resource_types.NETWORK_GUARD)
    made, spec = guard.get("descriptor"), None
    if not stack.identity:
        try:
            spec = StackFile(workspace.stack_file(stack.name)).network()
        except TpiError as error:
            reason = str(error)
    status, reason = orphans.refine_status(workspace, stack, spec, status, reason)
    return {
        "id": stack.name,
        "status": status,
        "reason": reason,
        "provider": network.PROVIDER,
        "uuid": made["uuid"] if made else None,
        "region": made["region"] if made else None,
        "vpc": made["vpc"] if made else None,
        "nat": made["nat"] if made else None,
        "zones": sorted(made["zones"]) if made else [],
        "deletion_protection": guard.get("deletion_protection", False),
        "used_by": stacks.on_network(found, made["uuid"]) if made else [],
        "stack_file": str(workspace.stack_file(stack.name)),
    }
