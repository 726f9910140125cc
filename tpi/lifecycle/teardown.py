"""The operator's part of a teardown: an archive before it, and the destroy after it."""

import time
from typing import Any

from tpi import policy, providers
from tpi.clusters import activity, known, pending_teardowns, status, stop_reason
from tpi.errors import BadInput, TpiError, Unreachable, protected
from tpi.formats import storage_descriptor
from tpi.formats.descriptor import Descriptor
from tpi.jobs import archived_homes, archives
from tpi.lifecycle import cluster_stacks, cost_estimate, edits, networks
from tpi.lifecycle import storage_stacks as storage
from tpi.remote import keys
from tpi.spec import names
from tpi.spec.cluster import ClusterSpec
from tpi.spec.job import JobSpec
from tpi.spec.job_parts import node_range
from tpi.spec.reading import validate
from tpi.spec.stack_file import CLUSTER, STORAGE, StackFile
from tpi.spec.storage import StorageSpec
from tpi.storage.status import require_ready
from tpi.text import Confirm, Say
from tpi.workspace import applied, ephemeral, stacks
from tpi.workspace.folder import Workspace

_STOPS_WITHIN = 300  # Seconds for which a command waits for a teardown. Large homes take longer to archive.
_HALTS_WITHIN = 30


def _archive_for(workspace: Workspace, spec: ClusterSpec) -> tuple[str, dict[str, Any] | None]:
    """The bucket that such clusters share, and its settings if it has yet to be made."""
    provider = providers.get(spec.provider)
    usual, values = provider.new_archive(spec)
    name = spec.archive or usual
    stack = stacks.read(workspace, name).get(name)
    if stack and (found := stack.storage()):
        found.require_writable_bucket("archive")
        found.require_reachable_from(spec.provider)
        if not spec.archive and (mounting := _mounting(workspace, found)):
            raise TpiError(f"'{name}' is mounted on {mounting}, so it is no archive. Set `archive` to another bucket.")
        return name, None
    workspace.require_free(name, "storage")
    if StackFile(workspace.stack_file(name)).has(STORAGE):
        return name, {}
    provider.require_archive_possible(name)
    if policy.read(workspace).require_deletion_protection:
        values["deletion_protection"] = True
    return name, values


def _mounting(workspace: Workspace, bucket: storage_descriptor.Storage) -> str | None:
    mounted = (c.id for c in known.refreshed(workspace) for mount in c.mounts if mount["uuid"] == bucket.uuid)
    return next(mounted, None)


def _archive_cost(workspace: Workspace, name: str, values: dict[str, Any] | None) -> list[str]:
    if values is None:
        return []
    spec = validate(StorageSpec, values, name) if values else StackFile(workspace.stack_file(name)).storage()
    return [f"Finished jobs go to the new bucket '{name}', which stays. {cost_estimate.cost(spec)}"]


def prepare(workspace: Workspace, cluster: Descriptor, confirm: Confirm, say: Say) -> Descriptor:
    """Refuse what cannot be torn down, and give an operator's cluster an archive if it has none."""
    if why := cluster.spending.get("unstoppable"):
        raise TpiError(f"--teardown: {why}.")
    stack = stacks.read(workspace, cluster.id).get(cluster.id) if keys.is_admin(cluster) else None
    if not stack or not (deployed := applied.of(stack)):  # The cluster itself will say what is lacking.
        return cluster
    if stack.is_protected:
        raise protected("cluster", cluster.id)
    if not cluster.archive:
        assert isinstance(deployed.spec, ClusterSpec)
        if StackFile(workspace.stack_file(cluster.id)).cluster(as_stored=True) != deployed.spec:
            raise TpiError(
                f"--teardown: '{cluster.id}' needs an `archive`, and its file has edits that wait. Apply them."
            )
        name, values = _archive_for(workspace, deployed.spec)
        for line in _archive_cost(workspace, name, values):
            if cluster.traits.billed:
                confirm(f"{line}\nCreate it?")
            else:
                say(line)
        if values is not None:
            storage.create(workspace, name, values, lambda _: None)
        say(f"Adding `archive: {name}` to {workspace.stack_file(cluster.id)}.")
        edits.edit(workspace, cluster.id, {"archive": name}, say)
        cluster = status.require_up(workspace, cluster.id)
    pending_teardowns.expect(cluster, workspace)
    return cluster


def make_for(workspace: Workspace, job_id: str, job: JobSpec, confirm: Confirm, say: Say) -> Descriptor:
    """A cluster for one job or sweep, with the workspace's defaults. It tears itself down, pushed to or not."""
    cluster_id = names.cluster_for(job_id)
    values: dict[str, Any] = {"instance_type": job.instance_type, "deletion_protection": False}
    values["nodes"] = node_range(job.nodes or 1)[1]
    try:
        file, spec = cluster_stacks.plan(workspace, cluster_id, values, as_a_draft=True)
    except BadInput as error:
        raise BadInput(
            f"{error}\nThe job has an `instance_type` and names no cluster, so it gets one of its own, "
            "from the defaults in tpi.yaml. Name a cluster to run it there."
        ) from None
    if wanted := [volume.split(":")[0].partition("/")[0] for volume in job.volumes]:
        values["storage"] = spec.storage + sorted(set(wanted) - spec.attachments().keys())
    name, new = _archive_for(workspace, spec)
    values |= {"archive": name, "for_job": job_id}
    spec = validate(ClusterSpec, file.table(CLUSTER) | values, "A cluster for this job")
    providers.get(spec.provider).require_fit(spec, job.cpus or 0, job.memory or 0)
    policy.enforce(workspace, {cluster_id: spec})
    for attached in spec.attachments():
        require_ready(workspace, attached)

    def ask(question: str) -> None:
        why = "The job names no cluster, so it gets one of its own, which stops when it ends."
        confirm("\n".join([why, *_archive_cost(workspace, name, new), question]))

    if network := cost_estimate.agree_to_clusters(workspace, [cluster_id], [spec], ask):
        networks.bring_up(workspace, network, say)
    if new is not None:
        storage.create(workspace, name, new, lambda _: None)
    ephemeral.keep_out_of_git(workspace, cluster_id)
    cluster_stacks.create(workspace, cluster_id, values, say, confirm=lambda _: None)
    pending_teardowns.expect(cluster := status.require_up(workspace, cluster_id), workspace)
    return cluster


def destroy(workspace: Workspace, cluster: Descriptor, say: Say) -> None:
    """One whose jobs are in its archive, or that has had none."""
    stack = status.find_stack(workspace, cluster.id)
    if stack.identity.get("uuid") == cluster.uuid:
        if stack.is_protected:
            raise protected("cluster", cluster.id)
        cluster_stacks.destroy_agreed(workspace, stack, cluster_stacks.Loss([], {}), say)
    pending_teardowns.unwatch(cluster.uuid)


def await_stop(cluster: Descriptor, job: str | None, say: Say) -> None:
    """Wait while nothing but its own work keeps a cluster from stopping for a teardown: `job`'s, or any."""
    began = heard = time.monotonic()
    is_told = False
    while activity.is_on(cluster) and time.monotonic() < min(began + _STOPS_WITHIN, heard + _HALTS_WITHIN):
        try:
            reply = activity.ask(cluster, "nodes")
            ordered = [order for order in reply["orders"]["teardown"] if order["not_before"] <= time.time()]
            is_due = any(job in (None, order["job"]) for order in ordered) and not activity.jobs(cluster)
        except Unreachable:
            time.sleep(1)
            continue
        except TpiError:  # Slurm goes down before sshd does.
            reply, is_due = {}, is_told
        if not is_due and not reply.get("closing"):
            return
        if not is_told:
            say(f"Waiting for '{cluster.id}' to tear itself down. After Ctrl-C it still stops, and its disks stay.")
        heard, is_told = time.monotonic(), True
        time.sleep(1)
    if is_told and activity.is_on(cluster):
        say(f"'{cluster.id}' is still being archived. Once it has stopped, `tpi cluster destroy {cluster.id}` ends it.")


def finish(workspace: Workspace, cluster: Descriptor, say: Say, ordered_by: str | None = None) -> bool:
    """Destroy a stopped cluster if it tore itself down, and with `ordered_by`, only if it did so for that job.

    A failure is a warning, since this follows another command.
    """
    if not stop_reason.awaits_destroy(stop_reason.read(cluster)):
        return False
    try:
        shelf = archives.shelf_of(cluster)
        if ordered_by and not shelf.is_torn_down_for(ordered_by):
            return False
        say(f"'{cluster.id}' has torn itself down, and its jobs are in the archive. Destroying what is left.")
        for line in archived_homes.describe_teardown(shelf):
            say(line)
        destroy(workspace, cluster, say)
    except TpiError as error:
        say(f"warning: {error}")
        return False
    return True


def remind(workspace: Workspace, cluster: Descriptor, say: Say) -> None:
    """Say what a teardown has left of a stopped cluster."""
    if (said := stop_reason.read(cluster)).get("why") == "teardown":
        billing = "; ".join(status.still_billing(status.find_stack(workspace, cluster.id)))
        say(f"'{cluster.id}' is stopped: {stop_reason.explain(cluster, said)}.\nStill billing: {billing}.")
