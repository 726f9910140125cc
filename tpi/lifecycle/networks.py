"""Making and destroying networks: the long-lived stacks that a cloud's clusters and volumes are in."""

from collections.abc import Sequence

from tpi import providers
from tpi.clusters import orphans, stack_lookup
from tpi.clusters.networks import READY, NetworkInfo, describe, descriptor, info, still_used
from tpi.errors import NotFound, TpiError, deletion_protection_error
from tpi.lifecycle import updates
from tpi.spec import names, network
from tpi.spec.stack_file import NETWORK, Spec, StackFile
from tpi.text import Confirm, Say
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

DESTROYED = "DESTROYED"


def plan(workspace: Workspace, network_id: str, region: str | None, zones: Sequence[str] = ()) -> StackFile:
    """A network's stack file. A new one, not yet saved, has these zones, or else every zone of the region."""
    workspace.require_free(names.check_id(network_id), "network")
    file = StackFile(workspace.stack_file(network_id))
    if not file.has(NETWORK):
        if not region:
            raise NotFound(f"There is no network '{network_id}' in {workspace.root}. --region makes one.")
        file.update(NETWORK, providers.get(network.PROVIDER).new_network(region, zones))
    its_region = file.network().table.regions[0]
    if region not in (None, its_region):
        raise TpiError(f"Network '{network_id}' is in {its_region}, not {region}.")
    return file


def plan_for(workspace: Workspace, spec: Spec) -> StackFile | None:
    """The file of the network that has to be brought up first, if any. Only the region's own is made unasked."""
    if not spec.network_stack or descriptor(workspace, spec.network_stack):
        return None
    return plan(workspace, spec.network_stack, spec.table.regions[0] if spec.table.makes_its_network else None)


def cost(file: StackFile) -> str:
    """What a network will cost, in sentences."""
    spec = file.network()
    return providers.get(spec.provider).pricing.describe_network(_id(file), spec)


def _id(file: StackFile) -> str:
    return file.path.stem.removeprefix("Pulumi.")


def bring_up(workspace: Workspace, file: StackFile, say: Say) -> NetworkInfo:
    """Save a network's stack file, and apply it."""
    network_id = _id(file)
    with updates.lock_stack(workspace, network_id):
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


def destroy(workspace: Workspace, network_id: str, confirm: Confirm, say: Say) -> NetworkInfo:
    """Destroy a network that nothing is in. A VPC that was there before tpi stays."""
    found = stacks.read(workspace)
    stack = stack_lookup.find(workspace, network_id, "network", found)
    described = describe(workspace, stack, found)
    orphans.refuse_if_orphaned(described)
    if not stack.resources:
        say(f"Network '{network_id}' is not up, so there is nothing to destroy.")
        return described
    if described["deletion_protection"]:
        raise deletion_protection_error("network", network_id)
    if described["used_by"]:
        raise still_used(network_id, described["used_by"])
    if described["nat"] is False:
        confirm(f"Forget '{network_id}'? Its VPC stays.")
    else:
        confirm(f"Destroy network '{network_id}'?")
    with updates.lock_stack(workspace, network_id):
        updates.destroy(workspace, network_id, say)
    say(f"{network_id}: {DESTROYED}")
    return info(workspace, network_id)
