"""The Pulumi program of every workspace."""

import logging
import os
from pathlib import Path

import pulumi

from tpi import policy
from tpi.clusters import networks, orphans
from tpi.components import logs
from tpi.components.base import Declarations, declarations_of
from tpi.components.cluster import GpuCluster
from tpi.components.network import Network
from tpi.components.resource import Resource, refusing
from tpi.components.storage import ObjectBucket, SharedVolume, declarations_for
from tpi.errors import TpiError
from tpi.formats import resource_types
from tpi.formats.network_descriptor import NetworkDescriptor
from tpi.providers.discovery import being_adopted
from tpi.spec import names, stack_file
from tpi.spec.cluster import ClusterSpec
from tpi.spec.network import NetworkSpec
from tpi.spec.reading import read_text, validate
from tpi.spec.stack_file import Spec
from tpi.spec.storage import StorageSpec
from tpi.storage import spend, status
from tpi.workspace import backend, shared_state, stacks
from tpi.workspace.folder import Workspace

log = logging.getLogger(__name__)


@refusing()
def run() -> None:
    """Build what the selected stack's configuration describes."""
    logs.set_up()
    stack, workspace = pulumi.get_stack(), Workspace(Path(pulumi.get_root_directory()))
    spec = _read(workspace, stack)
    if not being_adopted():
        policy.enforce(workspace, {stack: spec})
        _require_its_place(workspace, stack, spec)
    if isinstance(spec, ClusterSpec):
        pulumi.export("descriptor", _cluster(workspace, stack, spec).descriptor)
    elif isinstance(spec, NetworkSpec):
        options = _prepare(workspace, stack, "network", declarations_of(spec.provider))
        pulumi.export("descriptor", Network(stack, spec, options).descriptor)
    else:
        network = _network(workspace, spec)
        options = _prepare(workspace, stack, spec.type, declarations_for(spec))
        component = SharedVolume if spec.type == "shared" else ObjectBucket
        pulumi.export("descriptor", component(stack, spec, options, network=network).descriptor)


def _cluster(workspace: Workspace, stack: str, spec: ClusterSpec) -> GpuCluster:
    storage = {name: status.require_ready(workspace, name).to_json() for name in spec.needs()}
    if any(each["type"] == "object" for each in storage.values()):
        _refuse_to_expose_archives(workspace, spec)
    network = _network(workspace, spec)
    for sentence in spec.saves_nothing(when_idle=True):
        pulumi.log.warn(f"idle_stop: {sentence}")
    budgeted = spend.in_budget(stacks.read(workspace), stack, spec) if spec.budget and storage else {}
    options = _prepare(workspace, stack, "cluster", declarations_of(spec.provider))
    return GpuCluster(stack, spec, options, storage=storage, network=network, budgeted=budgeted)


def _network(workspace: Workspace, spec: Spec) -> NetworkDescriptor | None:
    return networks.require_ready(workspace, spec.network_stack) if spec.network_stack else None


def _prepare(workspace: Workspace, stack: str, kind: str, declarations: Declarations | None) -> pulumi.ResourceOptions:
    """Declare what comes before the stack's component, and give that its options."""
    if declarations:
        declarations.prepare_program(workspace, stack)
    # Another kind of thing would be other resources, and the engine would delete these.
    return pulumi.ResourceOptions(depends_on=[Resource(resource_types.KIND, stack, {"kind": kind}, parent=None)])


def _require_its_place(workspace: Workspace, name: str, spec: Spec) -> None:
    """Refuse to make what is up already, or to begin renting on the strength of one laptop."""
    stack, is_plain = stacks.read(workspace, name).get(name, stacks.Stack(name)), backend.OF_WORKSPACE not in os.environ
    home = (stack.identity and stack.earlier_backend) or backend.url(workspace)
    if is_plain and not backend.is_same(workspace, backend.engine_url(workspace), home):
        if stack.identity and stack.earlier_backend:
            raise TpiError(
                f"'{name}' is up already, and its state is still in {backend.display_url(home)}. "
                f'`tpi state move` brings it over, and eval "$(tpi env --stack {name})" works on it there.'
            )
        raise TpiError(f"The state of '{name}' belongs in {backend.display_url(home)}. Run eval \"$(tpi env)\" again.")
    if stack.identity:
        return
    is_preview = pulumi.runtime.is_dry_run()
    if not (is_preview and spec.traits.borrowed_machines):  # A preview needs no SSH.
        for line in orphans.require_none(workspace, name, spec, only_if_seen=is_preview):
            pulumi.log.warn(line)
    if is_plain and spec.traits.state_in_s3 and shared_state.needs_a_bucket(workspace):
        raise TpiError(
            f"The only record of what '{name}' rents would be on this machine. `tpi state move` gives the workspace a "
            'versioned bucket; then run eval "$(tpi env)" again. `tpi init --backend local` keeps the state here.'
        )


def _refuse_to_expose_archives(workspace: Workspace, spec: ClusterSpec) -> None:
    others = {}
    for name in workspace.cluster_ids():
        try:
            others[name] = stack_file.StackFile(workspace.stack_file(name)).cluster(as_stored=True)
        except TpiError as error:  # Another stack's wrong file must not keep this one from being updated.
            log.debug("'%s' is passed over: %s", name, error)
    if refused := spec.exposed_archives(others):
        raise TpiError(refused[0])


def _read(workspace: Workspace, stack: str) -> ClusterSpec | StorageSpec | NetworkSpec:
    path = workspace.stack_file(stack)
    names.check_id(stack)
    place = str(path.relative_to(workspace.root))
    if not path.exists():
        raise TpiError(f"{place} does not exist. Write it, or run `tpi cluster create --name {stack} TYPE`.")
    source = read_text(path)
    kind = stack_file.kind_of(stack_file.parse_yaml(source, path), place)
    # The values come from the engine, which has applied `--config` and environments to the file's.
    namespace, _, key = kind.partition(":")
    try:
        values = pulumi.Config(namespace).get_object(key)
    except pulumi.ConfigTypeError:
        values = pulumi.Config(namespace).get(key)
    if kind == stack_file.STORAGE:
        return validate(StorageSpec, values, place, source=source, under=[kind])
    if kind == stack_file.NETWORK:
        return validate(NetworkSpec, values, place, source=source, under=[kind])
    names.check_id(stack, workspace.cluster_ids())
    return validate(ClusterSpec, values, place, source=source, under=[kind])
