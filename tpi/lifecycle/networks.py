"""Networks: the long-lived stacks that clusters and volumes on AWS are in."""

from collections.abc import Sequence
from typing import Any

from tpi import text
from tpi.clusters import orphans
from tpi.errors import NotFound, TpiError, protected
from tpi.lifecycle import updates
from tpi.lifecycle.updates import Confirm, Say
from tpi.providers.aws import billing
from tpi.remote import aws_api
from tpi.spec import names, prices
from tpi.spec.providers.aws import AwsCluster, AwsStorage
from tpi.spec.stack_file import NETWORK, StackFile
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

READY, DESTROYED = "READY", "DESTROYED"

Shown = dict[str, Any]


def still_used(network_id: str, users: list[str]) -> TpiError:
    return TpiError(f"Network '{network_id}' still holds {text.some(users)}. Destroy what is in it first.")


def descriptor(workspace: Workspace, network_id: str) -> dict[str, Any] | None:
    found: dict[str, Any] | None = None
    if stack := stacks.read(workspace, names.check_id(network_id)).get(network_id):
        found = stack.output(stacks.NETWORK_GUARD).get("descriptor")
    return found


def require_ready(workspace: Workspace, network_id: str) -> dict[str, Any]:
    if found := descriptor(workspace, network_id):
        return found
    if network_id in workspace.stack_ids():
        orphans.refuse_to_pass_over(info(workspace, network_id))
    raise NotFound(f"Network '{network_id}' is not up. `tpi network create --name {network_id}` brings it up.")


def plan(workspace: Workspace, network_id: str, region: str | None, zones: Sequence[str] = ()) -> StackFile:
    """Its stack file. A new one, not yet saved, has these zones, or else every zone of the region."""
    workspace.require_free(names.check_id(network_id), "network")
    if not (file := StackFile(workspace.stack_file(network_id))).has(NETWORK):
        if not region:
            raise NotFound(f"There is no network '{network_id}' in {workspace.root}. --region makes one.")
        wanted = aws_api.filters({"zone-type": "availability-zone", "state": "available"})
        zones = zones or aws_api.Api({"region": region}).all(
            "describe_availability_zones", "AvailabilityZones[].ZoneName", Filters=wanted
        )
        file.update(NETWORK, {"provider": "aws", "aws": {"region": region, "zones": sorted(zones)}})
    if region not in (None, its := file.network().aws.region):
        raise TpiError(f"Network '{network_id}' is in {its}, not {region}.")
    return file


def plan_for(workspace: Workspace, table: AwsCluster | AwsStorage) -> StackFile | None:
    """The file of the network that has to be brought up first, if any. Only the region's own is made unasked."""
    if descriptor(workspace, table.network_id):
        return None
    return plan(workspace, table.network_id, None if table.network else table.region)


def cost(file: StackFile) -> str:
    if file.network().aws.vpc:
        return f"Network '{_id(file)}' is a VPC that you have, and adds no cost."
    new = f"Network '{_id(file)}' is new, and stays until you destroy it. Its NAT costs {billing.NAT_COST}."
    return " ".join([new, *prices.caveats(file.network())])


def _id(file: StackFile) -> str:
    return file.path.stem.removeprefix("Pulumi.")


def bring_up(workspace: Workspace, file: StackFile, say: Say) -> Shown:
    with updates.exclusive(workspace, network_id := _id(file)):
        for line in orphans.require_new(workspace, network_id, file.network()):
            say(line)
        file.save()
        try:
            updates.up(workspace, network_id, say)
        except TpiError as error:
            raise TpiError(
                f"{error}\nIts NAT gateway bills if it was made. Run this again, or `tpi network destroy {network_id}`."
            ) from None
    say(f"{network_id}: {READY}")
    return info(workspace, network_id)


def list_networks(workspace: Workspace) -> list[Shown]:
    found = stacks.read(workspace)
    return [_describe(workspace, stack, found) for stack in stacks.of_kind(workspace, found, "network")]


def info(workspace: Workspace, network_id: str) -> Shown:
    found = stacks.read(workspace)
    return _describe(workspace, stacks.find(workspace, network_id, "network", found), found)


def _describe(workspace: Workspace, stack: Stack, found: dict[str, Stack]) -> Shown:
    status, reason = stacks.phase(stack, stacks.NETWORK_IDENTITY) or (READY, None)
    guard = stack.output(stacks.NETWORK_GUARD)
    made, spec = guard.get("descriptor", {}), None
    try:
        spec = None if stack.identity else StackFile(workspace.stack_file(stack.name)).network()
    except TpiError as error:
        reason = str(error)
    described = {
        "id": stack.name,
        "status": status,
        "reason": reason,
        "provider": "aws",
        **{key: made.get(key) for key in ("uuid", "region", "vpc", "nat")},
        "zones": sorted(made.get("zones", ())),
        "deletion_protection": guard.get("deletion_protection", False),
        "used_by": stacks.on_network(found, made["uuid"]) if made else [],
        "stack_file": str(workspace.stack_file(stack.name)),
    }
    return orphans.amend(workspace, stack, spec, described)


def destroy(workspace: Workspace, network_id: str, confirm: Confirm, say: Say) -> Shown:
    found = stacks.read(workspace)
    stack = stacks.find(workspace, network_id, "network", found)
    orphans.refuse_to_pass_over(shown := _describe(workspace, stack, found))
    if not stack.resources:
        say(f"Network '{network_id}' is not up, so there is nothing to destroy.")
        return shown
    if shown["deletion_protection"]:
        raise protected("network", network_id)
    if shown["used_by"]:
        raise still_used(network_id, shown["used_by"])
    confirm(f"Forget '{network_id}'? Its VPC stays." if shown["nat"] is False else f"Destroy network '{network_id}'?")
    with updates.exclusive(workspace, network_id):
        updates.destroy(workspace, network_id, say)
    say(f"{network_id}: {DESTROYED}")
    return info(workspace, network_id)
