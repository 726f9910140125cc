"""Finding the cluster that has a node group for a job which names no cluster."""

from tpi.clusters import known
from tpi.errors import BadInput
from tpi.formats import providers
from tpi.formats.descriptor import Descriptor, Node
from tpi.spec.catalog import InstanceType
from tpi.spec.job import JobSpec
from tpi.spec.job_parts import node_range
from tpi.workspace import defaults
from tpi.workspace.folder import Workspace


def default_cluster(spec: JobSpec) -> str | None:
    """The id of the one cluster with `groups` that has the job's `group` or `instance_type`.

    There, a type picks a group. Elsewhere it asks for a cluster of the job's own.
    """
    if not spec.group and not spec.instance_type:
        return None
    workspace = Workspace.current()
    for source in (known.cached, known.refreshed):
        found = [
            cluster for cluster in source(workspace) if cluster.groups and _has_nodes_for(spec, cluster, workspace)
        ]
        if len(found) == 1:
            return found[0].id
    if found:
        choices = "".join(f"\n  {cluster.id}  ({cluster.shape})" for cluster in found)
        raise BadInput(f"Name a cluster, or set TPI_CLUSTER_ID. These have nodes for the job:{choices}")
    return None


def _has_nodes_for(spec: JobSpec, cluster: Descriptor, workspace: Workspace) -> bool:
    if spec.group:
        return spec.group in cluster.groups
    if cluster.placeholder_gpus and cluster.provider != _provider_of_new_clusters(workspace):
        return False  # The job would otherwise get real machines.
    wanted, least = InstanceType.parse(str(spec.instance_type)), node_range(spec.nodes or 1)[0]

    def fits(node: Node) -> bool:
        return node.gpu_model == wanted.gpu_model and (node.gpus or node.cpus) >= wanted.count

    return any(sum(map(fits, group.workers)) >= least for group in cluster.node_groups)


def _provider_of_new_clusters(workspace: Workspace) -> str:
    return str(defaults.read(workspace).get("provider", providers.DEFAULT)).lower()
