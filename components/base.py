"""The `Declarations` interface: the Pulumi resources that a provider adds to tpi's components.

A provider NAME (see `tpi.formats.providers`) has a folder components/NAME/, and edits no file outside it here:

declarations.py  sets `DECLARATIONS` to an instance of its subclass of `Declarations`. It runs in the Pulumi program,
                 after `Provider.require_installed`, and may import the cloud's Pulumi package at its top.
kinds.py         has a subclass of `plugin.kind.Kind` for each step that no Pulumi package can do, such as waiting for a
                 machine's host key. `Resource("tpi:NAME:Thing", …)` is served by its class `Thing`. It runs in
                 `pulumi-resource-tpi` at every update, and so must not import Pulumi or declarations.py.

If it has a table of its own in stack files, `python -m tpi.components.generate_args` then adds that to args.py.

Rules for every method:

- Give each resource `parent=context.parent`. Its type and name are then part of users' state, and cannot change.
  The name must contain `context.name`, since a program may have several components.
- Make each resource depend on `context.identity`, as it does by using one of its outputs. The identity refuses harmful
  edits and wrong arguments, so that these change nothing.
- Choose resources by `context.settings.layout`, and list the keys that you read there in `plain_keys`. Take all values
  from `context.settings.get`, since they may be Outputs. Never make a resource inside `apply`.
- Raise TpiError to refuse.
"""

import abc
import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import pulumi
from pulumi import Output

from tpi import providers
from tpi.components.resource import Resource, known
from tpi.components.settings import Settings
from tpi.errors import BadInput
from tpi.formats.descriptor import Group
from tpi.formats.network_descriptor import NetworkDescriptor
from tpi.formats.prices import StoredQuote
from tpi.formats.providers import Site
from tpi.formats.storage_descriptor import Mount
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.reading import Model
from tpi.spec.storage import StorageSpec
from tpi.workspace.folder import Workspace

S = TypeVar("S", bound=Model)
AnySettings = Settings[ClusterSpec] | Settings[StorageSpec] | Settings[NetworkSpec]


@dataclass(frozen=True)
class Context(Generic[S]):
    """The component whose resources are being declared."""

    name: str  # Its id.
    settings: Settings[S]
    parent: pulumi.ComponentResource
    # Its first resource. The output `uuid` is to label all that is made, and `site` is what `Provider.new_site` or
    # `Backing.new_site` chose. A cluster's also has `admin_keys`, and `installed`: by node, the `Software` to give it.
    identity: Resource


@dataclass(frozen=True)
class GivenNetwork:
    """The network that a cluster or a volume is to be in."""

    id: pulumi.Input[str]
    descriptor: Output[NetworkDescriptor]
    zone_names: list[str] | None  # None if even these are an Output.


@dataclass(frozen=True)
class ClusterContext(Context[ClusterSpec]):
    network: GivenNetwork | None  # Set if `is_in_network` says so.
    location: Output[Site]  # Where the cluster was asked to be.
    mounts: Mapping[str, Output[Mount]]  # The storage that its users get, by id.
    archive: Output[Mount] | None  # These two are buckets that only root on the login node may reach.
    backup: Output[Mount] | None


@dataclass(frozen=True)
class StorageContext(Context[StorageSpec]):
    network: GivenNetwork | None


@dataclass(frozen=True)
class Machine:
    """A Linux node that has the state volume at `layout.STATE`, or `state_server` among its options to mount it from.

    It answers SSH as `names.ADMIN_USER`, who has sudo, to the identity's `admin_keys`. tpi's deploys do all the rest.
    """

    # The fields of `formats.descriptor.Node`. `name` and `worker` are plain, and any other may be an Output.
    node: pulumi.Inputs
    # It is ready once this exists. The output `instance` must change whenever the machine has to be configured anew.
    resource: Resource
    options: pulumi.Inputs = field(default_factory=dict)  # The provider's part of `resource_types.NodeOptions`.


@dataclass(frozen=True)
class Machines:
    """A cluster's machines, and what the provider's `Pricing` is told of them."""

    machines: list[Machine]  # One for each of `layout.node_names(context.name)`, in that order.
    quote: pulumi.Input[StoredQuote | None] = None
    zone: pulumi.Input[str] = ""
    # Node groups that the spec lacks, for the machines whose `node` names one as its `group`.
    found_groups: pulumi.Input[dict[str, Group]] = field(default_factory=dict)
    regrouped: pulumi.Input[int] = 0  # How many workers are in those.


@dataclass(frozen=True)
class Declared:
    """What was declared for some storage or a network."""

    ready: Sequence[pulumi.Resource] = ()  # What must exist before it can be used.
    # For storage, keys to add to its descriptor's `site`. For a network, its descriptor's keys but `id`, `uuid` and
    # `format`.
    values: pulumi.Inputs = field(default_factory=dict)


class Declarations(abc.ABC):
    """Only `declare_machines` is required."""

    # For each kind of spec, those keys of the provider's tables that decide which resources exist, and so take no
    # Output: "NAME.key". For a list, that means its length, and "NAME.key.*" means its items too.
    plain_keys: Mapping[type[Model], Sequence[str]] = {}

    @abc.abstractmethod
    def declare_machines(self, context: ClusterContext) -> Machines:
        """Declare a cluster's nodes, and what they share, such as the state volume."""

    def declare_storage(self, context: StorageContext) -> Declared:
        """Declare what holds the data, if `Backing.ensure` does not make it. Not asked of a plain S3 server."""
        return Declared()

    def is_in_network(self, layout: ClusterSpec | StorageSpec) -> bool:
        """Whether the component needs its `network` argument."""
        return False

    def check_network(self, layout: StorageSpec, network: GivenNetwork) -> None:
        """Raise if the resources of some storage cannot be chosen with what is known of its network."""

    def network_inputs(self, name: str, settings: Settings[NetworkSpec]) -> pulumi.Inputs:
        """The inputs of a network's identity, whose kinds are in components/NAME/network_kinds.py."""
        raise BadInput(f"The `{settings.layout.provider}` provider has no networks.")

    def declare_network(self, context: Context[NetworkSpec]) -> Declared:
        """Declare what clusters and volumes are put in. Only `tpi.spec.network.PROVIDER` is asked."""
        return Declared()

    def check_callers_provider(self, component: pulumi.ComponentResource, settings: AnySettings) -> Output[str | None]:
        """Refuse a Pulumi provider from the component's options that leads elsewhere than tpi's own calls do.

        `resource.callers_provider` finds it, and the `declare_` methods then use it in place of one of their own.
        Nothing is made until the result is known. It is None, or a setting of that provider which no update may change.
        """
        return known(None)

    def prepare_program(self, workspace: Workspace, stack: str) -> None:
        """Called in a workspace's program before any resource, as to register a transformation that imports them."""


def declarations_of(provider: str) -> Declarations:
    """Raises if a package that they need is not installed."""
    providers.get(provider).require_installed()
    declarations: Declarations = importlib.import_module(f"tpi.components.{provider}.declarations").DECLARATIONS
    return declarations
