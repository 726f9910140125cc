"""What `pulumi up` would refuse of an edit, by the provider's own checks and with no engine."""

from tpi.components.plugin.guard import StackKind
from tpi.components.plugin.identity import ClusterIdentity
from tpi.components.plugin.network import NetworkIdentity
from tpi.components.plugin.storage import StorageIdentity
from tpi.components.ssh.inventory import Inventory
from tpi.errors import TpiError
from tpi.spec import slurm_keys
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec, require_within
from tpi.spec.prices import Spec
from tpi.spec.providers.aws import AwsCluster, AwsStorage
from tpi.spec.storage import StorageSpec


def kind(spec: Spec) -> str:
    return "cluster" if isinstance(spec, ClusterSpec) else "network" if isinstance(spec, NetworkSpec) else "storage"


def network_table(spec: Spec) -> AwsCluster | AwsStorage | None:
    """Of what is in a network."""
    if isinstance(spec, NetworkSpec) or (isinstance(spec, StorageSpec) and spec.type == "object"):
        return None
    return spec.aws


def needs(spec: Spec) -> list[str]:
    """The stacks that must be up first."""
    table = network_table(spec)
    return [*([table.network_id] if table else []), *(spec.needs() if isinstance(spec, ClusterSpec) else [])]


def of_edit(stack: str, old: Spec, new: Spec) -> list[str]:
    try:
        StackKind().check(*({"kind": getattr(spec, "type", kind(spec))} for spec in (old, new)))
        if isinstance(old, ClusterSpec) and isinstance(new, ClusterSpec):
            ClusterIdentity.check_edit(*(ClusterIdentity.inputs(stack, spec, {}, _place(spec)) for spec in (old, new)))
            if new.ssh:
                Inventory().check(*({"hosts": Inventory.hosts(stack, spec)} for spec in (old, new)))
        elif isinstance(old, StorageSpec) and isinstance(new, StorageSpec):
            StorageIdentity().check(*(StorageIdentity.inputs(stack, spec, spec.location(stack)) for spec in (old, new)))
        elif isinstance(old, NetworkSpec) and isinstance(new, NetworkSpec):
            NetworkIdentity().check(*(NetworkIdentity.inputs(stack, spec) for spec in (old, new)))
    except TpiError as error:
        return [str(error)]
    return []


def doubts_of_slurm(old: Spec | None, new: ClusterSpec) -> list[str]:
    """Of keys that only one version has, on machines whose system is not yet known. A running cluster is asked."""
    if new.slurm_version or (isinstance(old, ClusterSpec) and old.image == new.image):
        return []
    versions = {key: slurm_keys.only_in(key) for key in new.slurm}
    return [
        f"Whether the nodes have {version}, which alone has slurm.{key}."
        for key, version in versions.items()
        if version
    ]


def _place(spec: ClusterSpec) -> dict[str, str]:
    if spec.kubernetes:
        return spec.kubernetes.site
    return {"network": spec.aws.network_id, "region": spec.aws.region} if spec.aws else {}


def of_network(spec: Spec, others: dict[str, Spec | None]) -> list[str]:
    if not (table := network_table(spec)) or not (network := others.get(table.network_id)):
        return []
    if not isinstance(network, NetworkSpec):
        return [f"aws.network: '{table.network_id}' is a {kind(network)}."]
    try:
        require_within(table, table.network_id, network.aws.region, network.aws.zones or network.aws.subnets)
    except TpiError as error:
        return [str(error)]
    return []


def of_needs(spec: ClusterSpec, others: dict[str, Spec | None]) -> list[str]:
    """`others` has every stack that has a file or is up, with None for one that cannot be read."""
    refused = spec.exposed_archives({name: each for name, each in others.items() if isinstance(each, ClusterSpec)})
    private = {bucket: key for key, bucket in spec.private_buckets().items()}
    for name in spec.needs():
        key, other = private.get(name, "storage"), others.get(name)
        if name not in others:
            refused.append(f"{key}: there is no stack '{name}'. Add its file, or take it out of this one.")
        elif other and not isinstance(other, StorageSpec):
            refused.append(f"{key}: '{name}' is a {kind(other)}.")
        elif isinstance(other, StorageSpec):
            try:
                storage = other.as_planned(name)
                spec.require_mountable(storage)
                if name in private:
                    storage.require_writable_bucket(key)
            except TpiError as error:
                refused.append(str(error))
    return refused
