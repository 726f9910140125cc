"""The resources of a `local` cluster: a network, a volume, and a container for each node."""

import pulumi

from tpi.components.base import ClusterContext, Declarations, Machine, Machines
from tpi.components.local.kinds import NETWORK, NODE, STATE_VOLUME
from tpi.components.resource import Resource
from tpi.spec.catalog import InstanceType


class LocalDeclarations(Declarations):
    def declare_machines(self, context: ClusterContext) -> Machines:
        cluster, identity, parent, layout = context.name, context.identity, context.parent, context.settings.layout
        owner = {"cluster": cluster, "uuid": identity["uuid"], "site": identity["site"]}
        network = Resource(NETWORK, cluster, owner, parent=parent)
        volume = Resource(STATE_VOLUME, cluster, owner, parent=parent)
        names, workers = layout.node_names(cluster), layout.worker_groups(cluster)
        shapes = {group: _worker_shape(context, group) for group in set(workers.values())}

        def machine(name: str) -> Machine:
            inputs = {
                **owner,
                "name": name,
                "login": name == names[0],
                "network": network.id,
                "volume": volume.id,
                "image": identity["installed"].apply(lambda installed: installed[name]["image"]),
                "first_admins": identity["admin_keys"],
            }
            container = Resource(NODE, name, inputs, parent=parent, outputs=["address", "port", "host_key", "instance"])
            reached = {key: container[key] for key in ("address", "port", "host_key")}
            node = {"name": name, "worker": name in workers, **reached}
            return Machine({**node, **shapes[workers[name]]} if name in workers else node, container)

        return Machines([machine(name) for name in names])


def _worker_shape(context: ClusterContext, group: str) -> pulumi.Inputs:
    shape = context.settings.get(lambda spec: spec.group(group).instance_type).apply(InstanceType.parse)
    return {
        "cpus": shape.apply(lambda known: known.usual_size()[0]),
        "memory_mb": shape.apply(lambda known: known.usual_size()[1]),
        "gpus": shape.apply(lambda known: known.gpus),
        "gpu_model": shape.apply(lambda known: known.gpu_model),
    }


DECLARATIONS = LocalDeclarations()
