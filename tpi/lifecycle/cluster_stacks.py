"""Creating and destroying clusters: an edit of the stack file, and then what plain Pulumi would do."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tpi import policy, providers, text
from tpi.clusters import (
    activity,
    known,
    meter_readings,
    orphans,
    pending_uploads,
    permissions,
    status,
    stop_reason,
    unsaved_data,
)
from tpi.errors import TRY_ANOTHER_TYPE, TpiError, protected
from tpi.formats import providers as register
from tpi.formats.descriptor import Descriptor
from tpi.jobs import archived_homes, archives
from tpi.lifecycle import cost_estimate, networks, updates
from tpi.remote import keys
from tpi.spec import names
from tpi.spec.cluster import ClusterSpec
from tpi.spec.names import OPERATOR_USER
from tpi.spec.reading import validate
from tpi.spec.stack_file import CLUSTER, StackFile, Values, overlaid
from tpi.storage.status import require_ready
from tpi.text import Confirm, Say
from tpi.tools import pulumi
from tpi.workspace import applied, defaults, ephemeral, stacks
from tpi.workspace.folder import Workspace


def plan(
    workspace: Workspace, cluster_id: str, values: dict[str, Any], *, as_a_draft: bool = False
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
    if not as_a_draft:
        policy.enforce(workspace, {cluster_id: spec})
    for storage in () if as_a_draft else spec.needs():
        spec.require_mountable(require_ready(workspace, storage))
    file.update(CLUSTER, merged | {key: getattr(spec, key) for key in {"provider", "instance_type"} & values.keys()})
    return file, spec


def _without_others_defaults(merged: Values, provider: str, given: Values) -> Values:
    """tpi.yaml may have a table for each provider."""
    others = set(register.NAMES) - {provider, *given}
    return {key: value for key, value in merged.items() if key not in others}


def create(
    workspace: Workspace,
    cluster_id: str | None,
    values: dict[str, Any],
    say: Say,
    *,
    else_types: Sequence[str] = (),
    confirm: Confirm | None = None,
) -> status.Cluster:
    """Set `values` in the stack file, and bring the cluster up. Running it again finishes an interrupted one.

    `else_types` are tried in turn if the provider cannot give the instance type. `confirm` is asked before renting.
    """
    cluster_id = cluster_id or updates.made_up_id("c")
    choices = [values, *(values | {"instance_type": other} for other in else_types)]
    specs = [plan(workspace, cluster_id, choice)[1] for choice in choices]
    pulumi.require()
    with updates.exclusive(workspace, cluster_id):
        if (stack := stacks.read(workspace, cluster_id).get(cluster_id)) and stack.is_whole:
            raise TpiError(f"Cluster '{cluster_id}' exists. To change it, use `tpi cluster edit {cluster_id}`.")
        for line in orphans.require_new(workspace, cluster_id, specs[0]):
            say(line)
        if network := cost_estimate.agree_to_clusters(workspace, [cluster_id], specs, confirm or say):
            networks.bring_up(workspace, network, say)
        for choice in choices:
            file, spec = plan(workspace, cluster_id, choice)
            file.save()
            workers = len(spec.workers(cluster_id))
            say(f"Creating '{cluster_id}': {workers} x {spec.instance_type}{' and a jumphost' * spec.has_jumphost}.")
            say(f"{cluster_id}: {status.PENDING}")
            try:
                updates.up(workspace, cluster_id, say)
                break
            except TpiError as error:
                if choice is not choices[-1] and TRY_ANOTHER_TYPE in str(error):
                    say(str(error).replace(TRY_ANOTHER_TYPE, "").strip())
                    continue
                say(f"{cluster_id}: {status.FAILED}")
                raise TpiError(
                    f"{error}\n`tpi cluster create --name {cluster_id}` tries again, and "
                    f"`tpi cluster destroy {cluster_id}` removes what was made."
                    + cost_estimate.still_billing(stacks.read(workspace, cluster_id).get(cluster_id))
                ) from None
            except KeyboardInterrupt:
                say("Interrupted." + cost_estimate.still_billing(stacks.read(workspace, cluster_id).get(cluster_id)))
                raise
    shown = status.info(workspace, cluster_id)
    say(f"{cluster_id}: {shown['status']}")
    return shown


class Loss(NamedTuple):
    """What a destroy would take, to be agreed to first."""

    warnings: list[str]
    variables: dict[str, str]  # Tell the guard of that agreement.


def assess(stack: stacks.Stack) -> Loss:
    if stack.is_whole and (cluster := stack.descriptor()):
        permissions.require_to_destroy(cluster, keys.is_admin(cluster))
    if stack.is_protected:
        raise protected("cluster", stack.name)
    if not stack.is_whole or not (cluster := stack.descriptor()):
        return Loss([], {})
    override = {activity.OVERRIDE: cluster.uuid}
    try:
        is_on, jobs = activity.is_on(cluster), activity.jobs(cluster)
    except TpiError as error:
        unknown = f"Cannot tell whether '{cluster.id}' is running jobs, nor what files are only there. {error}"
        return Loss([unknown], override | {pending_uploads.MAY_LOSE: cluster.uuid})
    pending_uploads.require_sent(cluster)
    if not is_on:
        return Loss(_loss_when_stopped(cluster), {})
    warnings, unsaved = [f"'{cluster.id}' has {activity.summary(jobs)}."] * bool(jobs), _fill_archive(cluster)
    return Loss(warnings + unsaved_data.of(cluster) + unsaved, override if jobs or unsaved else {})


def _loss_when_stopped(cluster: Descriptor) -> list[str]:
    said = stop_reason.read(cluster)
    if stop_reason.awaits_destroy(said):
        try:
            return archived_homes.describe_teardown(archives.shelf_of(cluster))
        except TpiError as error:
            return [f"'{cluster.id}' was torn down into an archive that cannot be read now. {error}"]
    if said.get("why") == "teardown":
        return [f"'{cluster.id}' kept its disk from its teardown, because {said['kept']}."]
    people = text.some(sorted({OPERATOR_USER, *cluster.users}), 10)
    jobs = f"any job that '{cluster.archive['id']}' lacks" if cluster.archive else "all that their jobs wrote"
    return [
        f"'{cluster.id}' has the homes of {people}, and {jobs}. It is stopped, so tpi cannot list their files. "
        f"After `tpi cluster start {cluster.id}`, this command does."
    ]


def _fill_archive(cluster: Descriptor) -> list[str]:
    try:
        activity.fill_archive(cluster)
    except TpiError as error:
        return [str(error)]
    return []


def destroy(workspace: Workspace, cluster_id: str, confirm: Confirm, say: Say) -> status.Cluster:
    """Delete a cluster with its homes and jobs, once `confirm` has been told what is lost. Its file stays."""
    stack = status.find_stack(workspace, cluster_id)
    if not stack.identity:
        orphans.refuse_to_pass_over(status.describe(workspace, stack))
    if not stack.resources:
        permissions.require_operator(stack, "destroy it")
        say(f"Cluster '{cluster_id}' is not up, so there is nothing to destroy.")
        return status.describe(workspace, stack)
    loss = assess(stack)
    pulumi.require()
    stays = " Its storage stays." * bool(stack.identity.get("mounts"))
    if (cluster := stack.descriptor()) and cluster.archive:
        stays += f" What '{cluster.archive['id']}' has stays there."
    confirm(
        "\n".join([*loss.warnings, f"Destroy '{cluster_id}', with all homes, jobs and outputs that are on it?{stays}"])
    )
    return destroy_agreed(workspace, stack, loss, say)


def destroy_agreed(workspace: Workspace, stack: stacks.Stack, loss: Loss, say: Say) -> status.Cluster:
    cluster, deployed = stack.descriptor(), applied.of(stack)
    with updates.exclusive(workspace, stack.name):
        if cluster and loss.variables:  # Otherwise the guard does this.
            meter_readings.save_before_destroy(cluster, workspace)
        try:
            updates.destroy(workspace, stack.name, say, loss.variables)
        except TpiError as error:
            raise TpiError(f"{error}{cost_estimate.still_billing(stack)}") from None
    if cluster:
        known.forget(cluster.uuid)
    shown = status.describe(workspace, stacks.read(workspace, stack.name)[stack.name])
    stays = f" Its file stays: `tpi cluster create --name {stack.name}` makes it anew."
    if deployed and isinstance(deployed.spec, ClusterSpec) and deployed.spec.for_job:
        ephemeral.remove(workspace, stack.name)
        stays = ""
    say(f"{stack.name}: {status.DESTROYED}.{stays}{cost_estimate.still_billing(stack, destroyed=True)}")
    return shown
