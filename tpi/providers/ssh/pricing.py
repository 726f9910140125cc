"""What borrowed machines cost: the stack file's price, for those that are what it says."""

from tpi.formats.descriptor import Descriptor
from tpi.providers.pricing import Pricing
from tpi.providers.ssh import grouping
from tpi.spec.cluster import ClusterSpec, GroupSpec


class SshPricing(Pricing):
    def as_found(self, spec: ClusterSpec, cluster: Descriptor) -> ClusterSpec:
        """As if the file described each group that was found, with no price."""
        if not spec.ssh or spec.instance_type != cluster.instance_type:
            return spec
        found = {(node.address, node.port): node.group for node in cluster.workers if grouping.is_found(node.group)}
        hosts = [
            host.model_copy(update={"group": host.group or found.get((host.host, host.port))})
            for host in spec.ssh.hosts
        ]
        groups = {
            name: GroupSpec.model_construct(instance_type=group["instance_type"])
            for name, group in cluster.groups.items()
            if name in found.values()
        }
        ssh = spec.ssh.model_copy(update={"hosts": hosts})
        return spec.model_copy(update={"ssh": ssh, "groups": spec.groups | groups})
