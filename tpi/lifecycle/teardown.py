"""Getting a cluster ready for a teardown: giving it an archive, or making it for one job.

In a teardown the cluster saves all to its archive, and stops. `teardown_cleanup` then destroys what is left.
"""

from typing import NamedTuple

from tpi import policy, providers
from tpi.clusters import known, pending_teardowns, status
from tpi.errors import BadInput, TpiError, deletion_protection_error
from tpi.formats.descriptor import Descriptor
from tpi.formats.storage_descriptor import Storage
from tpi.lifecycle import cluster_stacks, cost_estimate, edits, networks, storage_stacks
from tpi.remote import keys
from tpi.spec import names
from tpi.spec.cluster import ClusterSpec
from tpi.spec.job import JobSpec
from tpi.spec.job_parts import node_range
from tpi.spec.reading import Values, validate
from tpi.spec.stack_file import CLUSTER, STORAGE, StackFile, overlaid
from tpi.spec.storage import StorageSpec
from tpi.storage.status import require_ready
from tpi.text import Confirm, Say
from tpi.workspace import applied, defaults, ephemeral, stacks
from tpi.workspace.folder import Workspace


class _Archive(NamedTuple):
    """The bucket that a cluster is to archive to."""

    id: str
    is_up: bool
    values: Values  # The keys of its stack file, if it has yet to get one.


def _archive_for(workspace: Workspace, spec: ClusterSpec) -> _Archive:
    """The bucket that a cluster's file names, or else the one that such clusters share."""
    provider = providers.get(spec.provider)
    usual, values = provider.new_archive(spec)
    name = spec.archive or usual
    stack = stacks.read(workspace, name).get(name)
    if stack and (found := stack.storage()):
        found.require_writable_bucket("archive")
        found.require_reachable_from(spec.provider)
        if not spec.archive and (mounting := _cluster_mounting(workspace, found)):
            raise TpiError(f"'{name}' is mounted on {mounting}, so it is no archive. Set `archive` to another bucket.")
        return _Archive(name, True, {})
    workspace.require_free(name, "storage")
    if StackFile(workspace.stack_file(name)).has(STORAGE):
        return _Archive(name, False, {})
    provider.require_archive_possible(name)
    if policy.read(workspace).require_deletion_protection:
        values["deletion_protection"] = True
    return _Archive(name, False, values)


def _cluster_mounting(workspace: Workspace, bucket: Storage) -> str | None:
    for cluster in known.refreshed(workspace):
        if any(mount["uuid"] == bucket.uuid for mount in cluster.mounts):
            return cluster.id
    return None


def _archive_cost(workspace: Workspace, archive: _Archive) -> str:
    if archive.values:
        spec = validate(StorageSpec, archive.values, archive.id)
    else:
        spec = StackFile(workspace.stack_file(archive.id)).storage()
    return f"Finished jobs go to the new bucket '{archive.id}', which stays. {cost_estimate.cost(spec)}"


def prepare(workspace: Workspace, cluster: Descriptor, confirm: Confirm, say: Say) -> Descriptor:
    """Refuse what cannot be torn down, and give an operator's cluster an archive if it has none."""
    if why := cluster.spending.get("unstoppable"):
        raise TpiError(f"--teardown: {why}.")
    stack = stacks.read(workspace, cluster.id).get(cluster.id) if keys.is_admin(cluster) else None
    deployed = applied.from_stack(stack) if stack else None
    if not stack or not deployed:  # The cluster itself will say what is lacking.
        return cluster
    if stack.is_protected:
        raise deletion_protection_error("cluster", cluster.id)
    if not cluster.archive:
        assert isinstance(deployed.spec, ClusterSpec)
        if StackFile(workspace.stack_file(cluster.id)).cluster(as_stored=True) != deployed.spec:
            raise TpiError(
                f"--teardown: '{cluster.id}' needs an `archive`, and its file has edits that wait. Apply them."
            )
        archive = _archive_for(workspace, deployed.spec)
        if not archive.is_up:
            if cluster.traits.billed:
                confirm(f"{_archive_cost(workspace, archive)}\nCreate it?")
            else:
                say(_archive_cost(workspace, archive))
            storage_stacks.create(workspace, archive.id, archive.values, lambda _: None)
        say(f"Adding `archive: {archive.id}` to {workspace.stack_file(cluster.id)}.")
        edits.edit(workspace, cluster.id, {"archive": archive.id}, say)
        cluster = status.require_up(workspace, cluster.id)
    pending_teardowns.expect(cluster, workspace)
    return cluster


def make_for(workspace: Workspace, job_id: str, job: JobSpec, confirm: Confirm, say: Say) -> Descriptor:
    """Make a cluster for one job or sweep, with the workspace's defaults. It tears itself down, pushed to or not."""
    cluster_id = names.cluster_for(job_id)
    values: Values = {"instance_type": job.instance_type, "deletion_protection": False}
    values["nodes"] = node_range(job.nodes or 1)[1]
    if defaults.read(workspace).get("groups"):  # The job would use none of their nodes.
        values["groups"] = None
    try:
        file, spec = cluster_stacks.plan(workspace, cluster_id, values, as_a_draft=True)
    except BadInput as error:
        raise BadInput(
            f"{error}\nThe job has an `instance_type` and names no cluster, so it gets one of its own, "
            "from the defaults in tpi.yaml. Name a cluster to run it there."
        ) from None
    if wanted := [volume.split(":")[0].partition("/")[0] for volume in job.volumes]:
        values["storage"] = spec.storage + sorted(set(wanted) - spec.attachments().keys())
    archive = _archive_for(workspace, spec)
    values |= {"archive": archive.id, "for_job": job_id}
    spec = validate(ClusterSpec, overlaid(file.table(CLUSTER), values), "A cluster for this job")
    providers.get(spec.provider).require_fit(spec, job.cpus or 0, job.memory or 0)
    policy.enforce(workspace, {cluster_id: spec})
    for attached in spec.attachments():
        require_ready(workspace, attached)

    def ask(question: str) -> None:
        lines = ["The job names no cluster, so it gets one of its own, which stops when it ends."]
        if not archive.is_up:
            lines.append(_archive_cost(workspace, archive))
        confirm("\n".join([*lines, question]))

    if network := cost_estimate.agree_to_clusters(workspace, [cluster_id], [spec], ask):
        networks.bring_up(workspace, network, say)
    if not archive.is_up:
        storage_stacks.create(workspace, archive.id, archive.values, lambda _: None)
    ephemeral.keep_out_of_git(workspace, cluster_id)
    cluster_stacks.create(workspace, cluster_id, values, say, confirm=lambda _: None)
    cluster = status.require_up(workspace, cluster_id)
    pending_teardowns.expect(cluster, workspace)
    return cluster
