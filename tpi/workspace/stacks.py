"""What the backend knows of a workspace's stacks."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from tpi import text
from tpi.clusters.known import only_connected
from tpi.errors import NotFound, TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.storage_descriptor import Storage
from tpi.spec.names import check_id
from tpi.workspace import backend, backend_files, locks
from tpi.workspace.folder import Workspace

IDENTITY = "tpi:index:ClusterIdentity"
NODE_CONFIG = "tpi:index:NodeConfig"
CLUSTER_CONFIG = "tpi:index:ClusterConfig"
GUARD = "tpi:index:ClusterGuard"
ATTACHMENT = "tpi:index:Attachment"
STORAGE_IDENTITY = "tpi:index:StorageIdentity"
STORAGE_DATA = "tpi:index:StorageData"
STORAGE_GUARD = "tpi:index:StorageGuard"
NETWORK_IDENTITY = "tpi:index:NetworkIdentity"
NETWORK_GUARD = "tpi:index:NetworkGuard"
PROTECTION = "tpi:index:Protection"
KIND = "tpi:index:StackKind"
_IDENTITIES = {"cluster": IDENTITY, "storage": STORAGE_IDENTITY, "network": NETWORK_IDENTITY}


@dataclass(frozen=True)
class Stack:
    name: str
    ever_updated: bool = False
    resources: list[dict[str, Any]] = field(default_factory=list)
    pending: list[dict[str, Any]] = field(default_factory=list)  # Steps begun and not known to have ended.
    updating: bool = False
    elsewhere: str | None = None  # The earlier backend that its state is in, if it is not in the workspace's.
    namesake: str | None = None  # An earlier backend in which another stack of this name is up.

    def outputs(self, resource_type: str) -> list[dict[str, Any]]:
        return [item.get("outputs", {}) for item in self.resources if item["type"] == resource_type]

    def output(self, resource_type: str) -> dict[str, Any]:
        return next(iter(self.outputs(resource_type)), {})

    @property
    def is_whole(self) -> bool:
        """Whether a create has finished, and no destroy has begun."""
        return bool(self.output(GUARD) or self.output(STORAGE_GUARD) or self.output(NETWORK_GUARD))

    @property
    def is_protected(self) -> bool:
        """Also if only some resources are, as after an update that failed while it was turning protection on.

        What was never finished holds no data, and must stay easy to destroy, since it may be billing.
        """
        return self.is_whole and any(
            item.get("protect") or item.get("outputs", {}).get("deletion_protection") for item in self.resources
        )

    @property
    def kind(self) -> str | None:
        return next((kind for kind, identity in _IDENTITIES.items() if self.output(identity)), None)

    @property
    def identity(self) -> dict[str, Any]:
        return self.output(_IDENTITIES.get(self.kind or "", ""))

    def descriptor(self) -> Descriptor | None:
        data = self.output(CLUSTER_CONFIG).get("descriptor")
        return Descriptor.from_json(data) if data else None

    def storage(self) -> Storage | None:
        """If this is storage that can be attached."""
        data = self.output(STORAGE_GUARD).get("descriptor")
        return Storage.from_json(data) if data else None


def attached_to(stacks: dict[str, Stack], storage_uuid: str) -> list[str]:
    """The clusters that have some storage attached, or were attaching it when an update was cut off."""

    def attachments(stack: Stack) -> list[dict[str, Any]]:
        begun = [step["resource"] for step in stack.pending if step["resource"]["type"] == ATTACHMENT]
        return stack.outputs(ATTACHMENT) + [resource["inputs"] for resource in begun]

    found = (each for stack in stacks.values() for each in attachments(stack))
    return sorted({each["cluster"] for each in found if each["mount"]["uuid"] == storage_uuid})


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
    for url in backend.earlier(workspace, current):
        try:
            left = read_at(workspace, url, only)
        except (TpiError, OSError):  # It is asked again next time. Meanwhile its stacks are found by their labels.
            continue
        if not left and not only and not backend.folder_of(workspace, url):  # A folder may only be unmounted.
            backend.forget(workspace, url)
        for name, stack in left.items():
            ours = found.get(name)
            if not ours or (stack.identity and not ours.identity):
                found[name] = replace(stack, elsewhere=url)
            elif stack.identity and stack.identity["uuid"] != ours.identity["uuid"]:
                found[name] = replace(ours, namesake=url)
    return found


def read_at(workspace: Workspace, url: str, only: str | None = None) -> dict[str, Stack]:
    """The stacks in one backend."""
    store, project = backend_files.of(workspace, url), backend.project(workspace)["name"]
    files = store.names(f"stacks/{project}") if store else []
    is_packed = any(name.endswith((".json.gz", ".json.zst")) for name in files)
    if not store or is_packed or (not files and any(".json" in name for name in store.names("stacks"))):
        return _read_through_engine(workspace, url, only)

    def one(name: str) -> Stack | None:
        if (content := store.read(f"stacks/{project}/{name}.json")) is None:
            return None
        stack = of_deployment(name, json.loads(content)["checkpoint"].get("latest"))
        ever_updated = bool(stack.resources) or name in store.names(f"history/{project}")
        return replace(stack, ever_updated=ever_updated, updating=locks.is_held(store, project, name))

    names = [name.removesuffix(".json") for name in files if name.endswith(".json")]
    with ThreadPoolExecutor(8) as pool:
        return {stack.name: stack for stack in pool.map(one, [n for n in names if only in (None, n)]) if stack}


def home_of(workspace: Workspace, name: str) -> str:
    """The backend that has a stack."""
    stack = read(workspace, name).get(name)
    return (stack and stack.elsewhere) or backend.url(workspace)


def two_of(name: str, url: str) -> TpiError:
    return TpiError(
        f"Two stacks are called '{name}': one in the workspace's backend, and one in {backend.place(url)}. "
        f"Set {backend.VARIABLE} to the backend of the one that you mean, until either has been destroyed."
    )


def require_unambiguous(workspace: Workspace, stack: Stack) -> Stack:
    if stack.namesake and not backend.own_variable(workspace):
        raise two_of(stack.name, stack.namesake)
    return stack


def of_deployment(name: str, deployment: dict[str, Any] | None) -> Stack:
    deployment = deployment or {}
    resources, pending = deployment.get("resources", []), deployment.get("pending_operations", [])
    # The engine keeps a create that was cut off on its list, even after a later update has made the resource.
    made = {item["urn"] for item in resources}
    pending = [step for step in pending if step["type"] != "creating" or step["resource"]["urn"] not in made]
    return Stack(name, resources=resources, pending=pending)


def _read_through_engine(workspace: Workspace, url: str, only: str | None) -> dict[str, Stack]:
    from tpi.workspace.engine import Engine

    engine = Engine(workspace, url)

    def export(row: dict[str, Any]) -> Stack:
        deployment = json.loads(engine.call("stack", "export", "--stack", row["name"])).get("deployment") or {}
        history = ("stack", "history", "--json", "--page-size=1", "--stack", row["name"])
        ever_updated = bool(deployment.get("resources") or json.loads(engine.call(*history)))
        stack = of_deployment(row["name"].rpartition("/")[2], deployment)
        # Only Pulumi Cloud says whether an update is running. Elsewhere a pending step is the best sign.
        updating = row.get("updateInProgress", bool(stack.pending and stack.resources))
        return replace(stack, ever_updated=ever_updated, updating=updating)

    rows = json.loads(engine.call("stack", "ls", "--json"))
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(export, [row for row in rows if only in (None, row["name"].rpartition("/")[2])])
    return {stack.name: stack for stack in found}


def of_kind(workspace: Workspace, found: dict[str, Stack], kind: str) -> list[Stack]:
    """Those that have a file or resources, by name. One that has only a file is empty."""
    return [found.get(name, Stack(name)) for name, its in sorted(_kinds(workspace, found).items()) if its == kind]


def _kinds(workspace: Workspace, found: dict[str, Stack]) -> dict[str, str]:
    """What is deployed decides."""
    kinds = workspace.kinds()
    return kinds | {name: s.kind or kinds.get(name, "cluster") for name, s in found.items() if s.resources}


def find(workspace: Workspace, name: str, kind: str, found: dict[str, Stack] | None = None) -> Stack:
    """`found` spares a caller that has read the backend a second read."""
    if name not in workspace.stack_ids():
        check_id(name)
    found = read(workspace, name) if found is None else found
    kinds = _kinds(workspace, found)
    if kinds.get(name) == kind:
        return require_unambiguous(workspace, found.get(name, Stack(name)))
    if name in kinds:
        raise NotFound(f"'{name}' is no {kind}: see `tpi {kinds[name]} list`.")
    if why := only_connected(name, kind):
        raise NotFound(why)
    known = sorted(other for other, its in kinds.items() if its == kind)
    hint = text.suggest(name, known) or f" See `tpi {kind} list`."
    raise NotFound(f"There is no {kind} '{name}' in {workspace.root}.{hint}")


def phase(stack: Stack, identity: str) -> tuple[str, str | None] | None:
    """The status of a stack that is not whole, and the reason for it."""
    if stack.is_whole:
        return None
    if stack.updating:
        if any(step["type"] == "deleting" for step in stack.pending):
            return "DESTROYING", None
        begun = [item["type"] for item in (*stack.resources, *(step["resource"] for step in stack.pending))]
        return "CONFIGURING" if NODE_CONFIG in begun else "PROVISIONING", None
    if not stack.output(identity):
        return "DESTROYED" if stack.ever_updated and not stack.resources else "PENDING", None
    return "FAILED", "a create or destroy did not finish. Run it again"
