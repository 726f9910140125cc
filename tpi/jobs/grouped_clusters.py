"""Finding the cluster that has a node group for a job which names no cluster."""

from tpi.clusters import known
from tpi.errors import BadInput
from tpi.formats.descriptor import Descriptor
from tpi.spec.catalog import InstanceType
from tpi.spec.job import JobSpec
from tpi.workspace.folder import Workspace


def default_cluster(spec: JobSpec) -> str | None:
    """The id of the one cluster with `groups` that has the job's `group` or `instance_type`.

    There, a type picks a group. Elsewhere it asks for a cluster of the job's own.
    """
    if not spec.group and not spec.instance_type:
        return None
    workspace = Workspace.current()
    for source in (known.cached, known.refreshed):
        found = [cluster for cluster in source(workspace) if cluster.groups and _has_nodes_for(spec, cluster)]
        if len(found) == 1:
            return found[0].id
    if found:
        choices = "".join(f"\n  {cluster.id}  ({cluster.shape})" for cluster in found)
        raise BadInput(f"Name a cluster, or set TPI_CLUSTER_ID. These have nodes for the job:{choices}")
    return None


def _has_nodes_for(spec: JobSpec, cluster: Descriptor) -> bool:
    if spec.group:
        return spec.group in cluster.groups
    wanted = InstanceType.parse(str(spec.instance_type))
    return any(
        node.gpu_model == wanted.gpu_model and (node.gpus or node.cpus) >= wanted.count for node in cluster.workers
    )
