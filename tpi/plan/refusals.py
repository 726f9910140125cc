"""What `pulumi up` would refuse of an edit, by the provider's own checks and with no engine."""

from tpi import providers
from tpi.components.plugin.guard import StackKind
from tpi.components.plugin.identity import ClusterIdentity
from tpi.components.plugin.storage import StorageIdentity
from tpi.errors import TpiError
from tpi.spec import slurm_keys, systems
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.spec.systems import System


def kind(spec: Spec) -> str:
    """Cluster, storage or network."""
    if isinstance(spec, ClusterSpec):
        return "cluster"
    return "network" if isinstance(spec, NetworkSpec) else "storage"


def needs(spec: Spec) -> list[str]:
    """The stacks that must be up first."""
    storage = spec.needs() if isinstance(spec, ClusterSpec) else []
    return [spec.network_stack, *storage] if spec.network_stack else storage


def _kind_or_type(spec: Spec) -> str:
    """A volume and a bucket count as different kinds."""
    return spec.type if isinstance(spec, StorageSpec) else kind(spec)


def of_edit(stack: str, old: Spec, new: Spec) -> list[str]:
    """Why a stack that is up cannot go from `old` to `new`. Only the first reason is found."""
    try:
        StackKind().check({"kind": _kind_or_type(old)}, {"kind": _kind_or_type(new)})
        if isinstance(old, ClusterSpec) and isinstance(new, ClusterSpec):
            ClusterIdentity.check_edit(
                ClusterIdentity.inputs(stack, old, {}, old.table.location),
                ClusterIdentity.inputs(stack, new, {}, new.table.location),
            )
        elif isinstance(old, StorageSpec) and isinstance(new, StorageSpec):
            StorageIdentity().check(
                StorageIdentity.inputs(stack, old, old.location(stack)),
                StorageIdentity.inputs(stack, new, new.location(stack)),
            )
        providers.get(new.provider).check_resources(stack, old, new)
    except TpiError as error:
        return [str(error)]
    return []


def _system_for(spec: ClusterSpec, *, is_new: bool) -> System | None:
    """The nodes' system, if the file tells. A cluster that is up and names no image keeps the one that it has."""
    provider = providers.get(spec.provider)
    if not is_new and not spec.image and provider.default_image:
        return None
    return provider.system_named(provider.stored_image(spec.image or provider.default_image))


def of_system(stack: str, old: Spec | None, new: ClusterSpec) -> list[str]:
    """What the files alone tell against the Slurm that the nodes would get."""
    if not (system := _system_for(new, is_new=not old)):
        return []
    before = _system_for(old, is_new=False) if isinstance(old, ClusterSpec) and old.provider == new.provider else None
    try:
        slurm_keys.require_in(system, new.slurm)
        if before and before.protocol < system.protocol:
            systems.require_successor(stack, before, system)
    except TpiError as error:
        return [str(error)]
    return []


def unchecked_system(old: Spec | None, new: ClusterSpec) -> list[str]:
    """What depends on a system that is not yet known. A running cluster is asked about its own instead."""
    if _system_for(new, is_new=not old) or (isinstance(old, ClusterSpec) and old.image == new.image):
        return []
    versions = {key: slurm_keys.only_in(key) for key in new.slurm}
    unknown = [f"Whether the nodes have {each}, as slurm.{key} needs." for key, each in versions.items() if each]
    if new.image and old:
        unknown.append(f"Whether {new.image} has a tested system, whose Slurm can take over from the cluster's.")
    return unknown


def of_network(spec: Spec, others: dict[str, Spec | None]) -> list[str]:
    """Why a stack cannot be in the network that it names."""
    if not spec.network_stack or not (network := others.get(spec.network_stack)):
        return []
    if not isinstance(network, NetworkSpec):
        return [f"{spec.provider}.network: '{spec.network_stack}' is a {kind(network)}."]
    try:
        spec.table.require_within(spec.network_stack, network.table.regions[0], network.table.zone_names)
    except TpiError as error:
        return [str(error)]
    return []


def of_needs(spec: ClusterSpec, others: dict[str, Spec | None]) -> list[str]:
    """Why a cluster cannot have the storage that it names. `others` is `Comparison.known_specs`."""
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
