"""Creating and destroying clusters: an edit of the stack file, and then what plain Pulumi would do."""

from collections.abc import Sequence

from tpi import policy, providers
from tpi.clusters import known, meter_readings, orphans, permissions, status
from tpi.clusters.cluster_info import ClusterInfo
from tpi.errors import TRY_ANOTHER_TYPE, InstanceTypeUnavailable, TpiError
from tpi.formats import providers as register
from tpi.lifecycle import cost_estimate, destroy_checks, networks, updates
from tpi.lifecycle.destroy_checks import Loss
from tpi.remote import keys
from tpi.spec import names
from tpi.spec.cluster import ClusterSpec
from tpi.spec.reading import Values, validate
from tpi.spec.stack_file import CLUSTER, StackFile, overlaid
from tpi.storage.status import require_ready
from tpi.text import Confirm, Say
from tpi.tools import pulumi
from tpi.workspace import applied, defaults, ephemeral, stacks
from tpi.workspace.folder import Workspace


def plan(
    workspace: Workspace, cluster_id: str, values: Values, *, as_a_draft: bool = False
) -> tuple[StackFile, ClusterSpec]:
    """The stack file, not yet saved, with `values` set. The workspace's defaults fill in a new one.

    A draft is held neither to the policy nor to what is up.
    """
    names.check_id(cluster_id, workspace.cluster_ids())
    workspace.require_free(cluster_id, "cluster")
    file = StackFile(workspace.stack_file(cluster_id))
    before = file.table(CLUSTER)
    merged = overlaid(before or {"provider": register.DEFAULT, **defaults.read(workspace)}, values)
    provider = str(merged.get("provider", register.DEFAULT)).lower()
    if provider in register.NAMES:  # Validation refuses any other.
        if not before:
            merged = providers.get(provider).complete_cluster(_without_others_defaults(merged, provider, values))
        if not register.traits_of(provider).on_this_machine and not merged.get("admins"):
            merged["admins"] = [key.public for key in keys.held()[:1]]
    spec = validate(ClusterSpec, merged, str(file.path) if before else "tpi cluster create")
    spec.require_names_fit(cluster_id)
    if not as_a_draft:
        policy.enforce(workspace, {cluster_id: spec})
        for storage in spec.needs():
            spec.require_mountable(require_ready(workspace, storage))
    normalised = {"provider": spec.provider, "instance_type": spec.instance_type}
    file.update(CLUSTER, merged | {key: value for key, value in normalised.items() if key in values})
    return file, spec


def _without_others_defaults(merged: Values, provider: str, given: Values) -> Values:
    """Drop the tables that tpi.yaml has for the other providers."""
    others = set(register.NAMES) - {provider, *given}
    return {key: value for key, value in merged.items() if key not in others}


def create(
    workspace: Workspace,
    cluster_id: str | None,
    values: Values,
    say: Say,
    *,
    else_types: Sequence[str] = (),
    confirm: Confirm | None = None,
) -> ClusterInfo:
    """Set `values` in the stack file, and bring the cluster up. Running it again finishes an interrupted one.

    `else_types` are tried in turn if the provider cannot give the instance type. `confirm` is asked before renting.
    """
    cluster_id = cluster_id or updates.random_id("c")
    choices = [values, *(values | {"instance_type": other} for other in else_types)]
    specs = [plan(workspace, cluster_id, choice)[1] for choice in choices]
    pulumi.require()
    with updates.lock_stack(workspace, cluster_id):
        if (stack := stacks.read(workspace, cluster_id).get(cluster_id)) and stack.is_complete:
            raise TpiError(f"Cluster '{cluster_id}' exists. To change it, use `tpi cluster edit {cluster_id}`.")
        for line in orphans.require_new(workspace, cluster_id, specs[0]):
            say(line)
        if network := cost_estimate.agree_to_clusters(workspace, [cluster_id], specs, confirm or say):
            networks.bring_up(workspace, network, say)
        _bring_up(workspace, cluster_id, choices, say)
    created = status.info(workspace, cluster_id)
    say(f"{cluster_id}: {created['status']}")
    return created


def _bring_up(workspace: Workspace, cluster_id: str, choices: list[Values], say: Say) -> None:
    """Apply each choice of settings in turn, until the provider has the machines for one."""

    def still_billing() -> str:
        return cost_estimate.still_billing(stacks.read(workspace, cluster_id).get(cluster_id))

    for choice in choices:
        file, spec = plan(workspace, cluster_id, choice)
        file.save()
        jumphost = " and a jumphost" if spec.has_jumphost else ""
        say(f"Creating '{cluster_id}': {spec.shape()}{jumphost}.")
        say(f"{cluster_id}: {status.PENDING}")
        try:
            updates.up(workspace, cluster_id, say)
            return
        except TpiError as error:
            if isinstance(error, InstanceTypeUnavailable) and choice is not choices[-1]:
                say(str(error).replace(TRY_ANOTHER_TYPE, "").strip())
                continue
            say(f"{cluster_id}: {status.FAILED}")
            raise TpiError(
                f"{error}\n`tpi cluster create --name {cluster_id}` tries again, and "
                f"`tpi cluster destroy {cluster_id}` removes what was made.{still_billing()}"
            ) from None
        except KeyboardInterrupt:
            say(f"Interrupted.{still_billing()}")
            raise


def destroy(workspace: Workspace, cluster_id: str, confirm: Confirm, say: Say) -> ClusterInfo:
    """Delete a cluster with its homes and jobs, once `confirm` has been told what is lost. Its file stays."""
    stack = status.find_stack(workspace, cluster_id)
    if not stack.identity:
        orphans.refuse_if_orphaned(status.describe(workspace, stack))
    if not stack.resources:
        permissions.require_operator(stack, "destroy it")
        say(f"Cluster '{cluster_id}' is not up, so there is nothing to destroy.")
        return status.describe(workspace, stack)
    loss = destroy_checks.assess(stack)
    pulumi.require()
    stays = " Its storage stays." if stack.identity.get("mounts") else ""
    if (cluster := stack.descriptor()) and cluster.archive:
        stays += f" What '{cluster.archive['id']}' has stays there."
    confirm(
        "\n".join([*loss.warnings, f"Destroy '{cluster_id}', with all homes, jobs and outputs that are on it?{stays}"])
    )
    return destroy_agreed(workspace, stack, loss, say)


def destroy_agreed(workspace: Workspace, stack: stacks.Stack, loss: Loss, say: Say) -> ClusterInfo:
    """Destroy a cluster, once its user has agreed to `loss`."""
    cluster, deployed = stack.descriptor(), applied.from_stack(stack)
    with updates.lock_stack(workspace, stack.name):
        if cluster and loss.variables:  # Otherwise the guard does this.
            meter_readings.save_before_destroy(cluster, workspace)
        try:
            updates.destroy(workspace, stack.name, say, loss.variables)
        except TpiError as error:
            raise TpiError(f"{error}{cost_estimate.still_billing(stack)}") from None
    if cluster:
        known.forget(cluster.uuid)
    destroyed = status.describe(workspace, stacks.read(workspace, stack.name)[stack.name])
    stays = f" Its file stays: `tpi cluster create --name {stack.name}` makes it anew."
    if deployed and isinstance(deployed.spec, ClusterSpec) and deployed.spec.for_job:
        ephemeral.remove(workspace, stack.name)
        stays = ""
    say(f"{stack.name}: {status.DESTROYED}.{stays}{cost_estimate.still_billing(stack, destroyed=True)}")
    return destroyed
