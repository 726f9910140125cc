"""What the backend knows of a workspace's stacks."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

from tpi import text
from tpi.errors import NotFound, TpiError
from tpi.formats import parsing, pulumi
from tpi.formats.descriptor import Descriptor
from tpi.formats.resource_types import (
    ATTACHMENT,
    CLUSTER_CONFIG,
    GUARD,
    IDENTITY,
    NETWORK_GUARD,
    NETWORK_IDENTITY,
    NODE_CONFIG,
    STORAGE_GUARD,
    STORAGE_IDENTITY,
    Attachment,
    Identity,
    ResourceType,
)
from tpi.formats.storage_descriptor import Storage
from tpi.spec.names import check_id
from tpi.workspace import backend, backend_files, locks
from tpi.workspace.folder import Workspace
from tpi.workspace.pulumi_cli import PulumiCli

log = logging.getLogger(__name__)

T = TypeVar("T")

_IDENTITIES: dict[str, str] = {"cluster": IDENTITY, "storage": STORAGE_IDENTITY, "network": NETWORK_IDENTITY}


class NoSuchStack(NotFound):
    """Neither the workspace's files nor its backend have a stack of this name."""


@dataclass(frozen=True)
class Stack:
    """A stack's state. The outputs of a resource are checked as they are asked for, and may raise Damaged."""

    name: str
    ever_updated: bool = False
    resources: list[pulumi.Resource] = field(default_factory=list)
    pending: list[pulumi.PendingOperation] = field(default_factory=list)
    updating: bool = False
    earlier_backend: str | None = None  # The earlier backend that its state is in, if it is not in the workspace's.
    namesake: str | None = None  # An earlier backend in which another stack of this name is up.

    def has(self, resource_type: str) -> bool:
        """Whether a resource of this type has been made."""
        return any(item["type"] == resource_type and item.get("outputs") for item in self.resources)

    def outputs(self, resource_type: ResourceType[T]) -> list[T]:
        """The outputs of each resource of this type."""
        return [self._checked(resource_type.shape, each, resource_type) for each in self._outputs(resource_type)]

    def output(self, resource_type: ResourceType[T]) -> T:
        """The outputs of the one resource of this type. They are empty if there is none."""
        return self._checked(resource_type.shape, next(iter(self._outputs(resource_type)), {}), resource_type)

    def _outputs(self, resource_type: str) -> list[pulumi.Properties]:
        return [item.get("outputs") or {} for item in self.resources if item["type"] == resource_type]

    def _checked(self, shape: type[T], properties: object, resource_type: str) -> T:
        return parsing.checked(shape, _without_secrets(properties), f"The state of '{self.name}' ({resource_type})")

    @property
    def is_complete(self) -> bool:
        """Whether a create has finished, and no destroy has begun."""
        return self.has(GUARD) or self.has(STORAGE_GUARD) or self.has(NETWORK_GUARD)

    @property
    def is_protected(self) -> bool:
        """Whether any resource has deletion protection, as after an update that failed while it was turning that on.

        What was never finished holds no data, and must stay easy to destroy, since it may be billing.
        """
        return self.is_complete and any(
            item.get("protect") or (item.get("outputs") or {}).get("deletion_protection") for item in self.resources
        )

    @property
    def kind(self) -> str | None:
        """Cluster, storage or network. None if nothing is up."""
        return next((kind for kind, identity in _IDENTITIES.items() if self.has(identity)), None)

    @cached_property
    def identity(self) -> Identity:
        """The outputs of its first resource, whatever its kind. They are empty if nothing is up."""
        if not self.kind:
            return {}
        resource_type = _IDENTITIES[self.kind]
        return self._checked(Identity, self._outputs(resource_type)[0], resource_type)

    def attachments(self) -> list[Attachment]:
        """The storage that it has attached, or was attaching when an update was cut off."""
        begun = [step["resource"].get("inputs") for step in self.pending if step["resource"]["type"] == ATTACHMENT]
        return self.outputs(ATTACHMENT) + [self._checked(Attachment, inputs, ATTACHMENT) for inputs in begun]

    def descriptor(self) -> Descriptor | None:
        """Its cluster, if it is one on which Slurm has been set up."""
        data = self.output(CLUSTER_CONFIG).get("descriptor")
        return Descriptor.from_json(data) if data else None

    def storage(self) -> Storage | None:
        """Its storage, if it is storage that can be attached."""
        data = self.output(STORAGE_GUARD).get("descriptor")
        return Storage.from_json(data) if data else None


def _without_secrets(value: object) -> object:
    """A user's own program may have made a value a secret. The state has it encrypted, so it counts as absent."""
    if isinstance(value, dict):
        return {key: _without_secrets(item) for key, item in value.items() if not _is_secret(item)}
    if isinstance(value, list):
        return [_without_secrets(item) for item in value if not _is_secret(item)]
    return value


def _is_secret(value: object) -> bool:
    return isinstance(value, dict) and pulumi.SECRET_SIGNATURE in value


def attached_to(stacks: dict[str, Stack], storage_uuid: str) -> list[str]:
    """The clusters that have some storage attached, or were attaching it when an update was cut off."""
    attachments = (each for stack in stacks.values() for each in stack.attachments())
    return sorted({each["cluster"] for each in attachments if each["mount"]["uuid"] == storage_uuid})


def on_network(stacks: dict[str, Stack], network_uuid: str) -> list[str]:
    """The clusters and volumes that are in a network."""
    return sorted(
        n for n, stack in stacks.items() if stack.identity.get("site", {}).get("network_uuid") == network_uuid
    )


def read(workspace: Workspace, only: str | None = None) -> dict[str, Stack]:
    """The stacks in the workspace's backend, and those that it has left in an earlier one."""
    found = read_at(workspace, current := backend.url(workspace), only)
    if any(stack.resources or stack.ever_updated for stack in found.values()):
        backend.remember(workspace, current)
    for url in backend.earlier_urls(workspace, current):
        try:
            left = read_at(workspace, url, only)
        except (TpiError, OSError) as error:  # Until it can be read, its stacks are found by their labels.
            log.warning("Cannot read the earlier backend %s: %s", backend.display_url(url), error)
            continue
        if not left and not only and not backend.folder_of(workspace, url):  # A folder may only be unmounted.
            backend.forget(workspace, url)
        for name, stack in left.items():
            ours = found.get(name)
            if not ours or (stack.identity and not ours.identity):
                found[name] = replace(stack, earlier_backend=url)
            elif stack.identity and stack.identity["uuid"] != ours.identity["uuid"]:
                found[name] = replace(ours, namesake=url)
    return found


def read_at(workspace: Workspace, url: str, only: str | None = None) -> dict[str, Stack]:
    """The stacks in one backend."""
    store, project = backend_files.open_store(workspace, url), backend.project(workspace)["name"]
    files = store.names(f"stacks/{project}") if store else []
    is_packed = any(name.endswith((".json.gz", ".json.zst")) for name in files)
    if not store or is_packed or (not files and any(".json" in name for name in store.names("stacks"))):
        return _read_through_engine(workspace, url, only)

    def read_one(name: str) -> Stack | None:
        if (content := store.read(f"stacks/{project}/{name}.json")) is None:
            return None
        file = parsing.loads(pulumi.CheckpointFile, content, f"The state of '{name}' in {backend.display_url(url)}")
        stack = from_deployment(name, file["checkpoint"].get("latest"))
        ever_updated = bool(stack.resources) or name in store.names(f"history/{project}")
        return replace(stack, ever_updated=ever_updated, updating=locks.is_held(store, project, name))

    names = [name.removesuffix(".json") for name in files if name.endswith(".json")]
    names = [name for name in names if only in (None, name)]
    with ThreadPoolExecutor(8) as pool:
        return {stack.name: stack for stack in pool.map(read_one, names) if stack}


def backend_of(workspace: Workspace, name: str) -> str:
    """The backend that has a stack."""
    stack = read(workspace, name).get(name)
    return (stack and stack.earlier_backend) or backend.url(workspace)


def duplicate_name_error(name: str, url: str) -> TpiError:
    """The error for a name that a stack in the backend at `url` has too."""
    return TpiError(
        f"Two stacks are called '{name}': one in the workspace's backend, and one in {backend.display_url(url)}. "
        f"Set {backend.VARIABLE} to the backend of the one that you mean, until either has been destroyed."
    )


def require_unambiguous(workspace: Workspace, stack: Stack) -> Stack:
    if stack.namesake and not backend.user_override(workspace):
        raise duplicate_name_error(stack.name, stack.namesake)
    return stack


def from_deployment(name: str, deployment: pulumi.Deployment | None) -> Stack:
    deployment = deployment or {}
    resources, pending = deployment.get("resources") or [], deployment.get("pending_operations") or []
    # The engine keeps a create that was cut off on its list, even after a later update has made the resource.
    made = {item["urn"] for item in resources}
    pending = [step for step in pending if step["type"] != "creating" or step["resource"]["urn"] not in made]
    return Stack(name, resources=resources, pending=pending)


def _read_through_engine(workspace: Workspace, url: str, only: str | None) -> dict[str, Stack]:
    cli = PulumiCli(workspace, url)

    def has_history(name: str) -> bool:
        printed = cli.call("stack", "history", "--json", "--page-size=1", "--stack", name)
        return bool(parsing.loads(object, printed, f"The history of '{name}'"))

    def export(summary: pulumi.StackSummary) -> Stack:
        name = summary["name"]
        state = parsing.loads(pulumi.Export, cli.call("stack", "export", "--stack", name), f"The state of '{name}'")
        stack = from_deployment(name.rpartition("/")[2], state.get("deployment"))
        # Only Pulumi Cloud says whether an update is running. Elsewhere a pending step is the best sign.
        updating = summary.get("updateInProgress", bool(stack.pending and stack.resources))
        return replace(stack, ever_updated=bool(stack.resources) or has_history(name), updating=updating)

    listed = parsing.loads(list[pulumi.StackSummary], cli.call("stack", "ls", "--json"), "Pulumi's list of stacks")
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(export, [each for each in listed if only in (None, each["name"].rpartition("/")[2])])
    return {stack.name: stack for stack in found}


def list_by_kind(workspace: Workspace, found: dict[str, Stack], kind: str) -> list[Stack]:
    """The stacks of one kind that have a file or resources, by name. One that has only a file is empty."""
    return [found.get(name, Stack(name)) for name, other in sorted(_kinds(workspace, found).items()) if other == kind]


def _kinds(workspace: Workspace, found: dict[str, Stack]) -> dict[str, str]:
    """The kind of each stack. What is deployed counts for more than the file."""
    kinds = workspace.kinds()
    return kinds | {name: s.kind or kinds.get(name, "cluster") for name, s in found.items() if s.resources}


def find(workspace: Workspace, name: str, kind: str, found: dict[str, Stack] | None = None) -> Stack:
    """The stack of this name, which must be of this kind. `found` is the backend's stacks, if they have been read."""
    if name not in workspace.stack_ids():
        check_id(name)
    found = read(workspace, name) if found is None else found
    kinds = _kinds(workspace, found)
    if kinds.get(name) == kind:
        return require_unambiguous(workspace, found.get(name, Stack(name)))
    if name in kinds:
        raise NotFound(f"'{name}' is no {kind}: see `tpi {kinds[name]} list`.")
    known = sorted(other for other in kinds if kinds[other] == kind)
    hint = text.suggest(name, known) or f" See `tpi {kind} list`."
    raise NoSuchStack(f"There is no {kind} '{name}' in {workspace.root}.{hint}")


def unfinished_status(stack: Stack, identity: str) -> tuple[str, str | None] | None:
    """The status of a stack that is not whole, and the reason for it. `identity` is its first resource's type."""
    if stack.is_complete:
        return None
    if stack.updating:
        if any(step["type"] == "deleting" for step in stack.pending):
            return "DESTROYING", None
        begun = [item["type"] for item in (*stack.resources, *(step["resource"] for step in stack.pending))]
        return "CONFIGURING" if NODE_CONFIG in begun else "PROVISIONING", None
    if not stack.has(identity):
        return "DESTROYED" if stack.ever_updated and not stack.resources else "PENDING", None
    return "FAILED", "a create or destroy did not finish. Run it again"
