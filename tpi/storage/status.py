"""Storage as `tpi storage list` and `info` show it."""

from typing import NamedTuple

from tpi import providers, text
from tpi.clusters import orphans, stack_lookup
from tpi.clusters.stack_info import StackInfo, join_reasons
from tpi.errors import TpiError
from tpi.formats import resource_types, storage_descriptor
from tpi.formats.providers import Site
from tpi.formats.storage_descriptor import Storage
from tpi.spec.stack_file import StackFile
from tpi.spec.storage import StorageSpec
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

READY, DESTROYED = "READY", "DESTROYED"


class StorageInfo(StackInfo):
    """What `tpi storage info --json` shows: what is deployed, or else what the stack file asks for."""

    name: str
    uuid: str | None
    provider: str | None
    type: str | None
    size_gb: int | None
    mount: str | None  # Its path on a cluster's nodes.
    location: str | None  # Where the data is, for people.
    bucket: str | None
    existing: bool  # The data was there before tpi, and stays after a destroy.
    read_only: bool
    deletion_protection: bool
    clusters: list[str]  # Those that have it attached.
    stack_file: str


class _Settings(NamedTuple):
    provider: str
    type: str
    size_gb: int | None
    backing: str
    site: Site


def require_ready(workspace: Workspace, storage_id: str) -> Storage:
    """The descriptor of storage that is up."""
    if storage := stack_lookup.find(workspace, storage_id, "storage").storage():
        return storage
    orphans.refuse_if_orphaned(info(workspace, storage_id))
    raise TpiError(f"Storage '{storage_id}' is not up. `tpi storage create --name {storage_id}` brings it up.")


def still_attached(storage_id: str, clusters: list[str]) -> TpiError:
    """The refusal to destroy storage that these clusters use."""
    return TpiError(
        f"Storage '{storage_id}' is attached to {text.some(clusters)}. "
        f"First run `tpi cluster detach {clusters[0]} {storage_id}`, "
        "or remove it as that cluster's `archive` or `backup`."
    )


def list_storage(workspace: Workspace) -> list[StorageInfo]:
    found = stacks.read(workspace)
    return [_describe(workspace, stack, found) for stack in stacks.list_by_kind(workspace, found, "storage")]


def info(workspace: Workspace, storage_id: str) -> StorageInfo:
    found = stacks.read(workspace)
    return _describe(workspace, stack_lookup.find(workspace, storage_id, "storage", found), found)


def _read_spec(workspace: Workspace, storage_id: str) -> tuple[StorageSpec | None, str | None]:
    """The stack file's settings, or else why they cannot be read."""
    path = workspace.stack_file(storage_id)
    if not path.exists():
        return None, f"{path} is missing"
    try:
        return StackFile(path).storage(), None
    except TpiError as error:
        return None, str(error)


def _settings(stack: Stack, spec: StorageSpec | None) -> _Settings | None:
    if made := stack.output(resource_types.STORAGE_IDENTITY):
        return _Settings(made["provider"], made["type"], made.get("size_gb"), made["backing"], made["site"])
    if spec:
        return _Settings(spec.provider, spec.type, spec.size_gb, spec.backing, spec.location(stack.name))
    return None


def _location(settings: _Settings) -> str:
    return providers.get(settings.provider).describe_location(settings.backing, settings.site)


def _describe(workspace: Workspace, stack: Stack, found: dict[str, Stack]) -> StorageInfo:
    spec, file_error = _read_spec(workspace, stack.name)
    status, reason = stacks.unfinished_status(stack, resource_types.STORAGE_IDENTITY) or (READY, None)
    status, reason = orphans.refine_status(workspace, stack, spec, status, join_reasons(reason, file_error))
    settings, storage, uuid = _settings(stack, spec), stack.storage(), stack.identity.get("uuid")
    return {
        "id": stack.name,
        "status": status,
        "reason": reason,
        "name": spec.name if spec and spec.name else stack.name,
        "uuid": uuid,
        "provider": settings.provider if settings else None,
        "type": settings.type if settings else None,
        "size_gb": settings.size_gb if settings else None,
        "mount": storage_descriptor.mount_path(settings.type, stack.name) if settings else None,
        "location": _location(settings) if settings else None,
        "bucket": settings.site.get("bucket") if settings else None,
        "existing": bool(storage and storage.is_borrowed),
        "read_only": storage.read_only if storage else bool(spec and spec.read_only),
        "deletion_protection": stack.is_protected if stack.is_complete else bool(spec and spec.deletion_protection),
        "clusters": stacks.attached_to(found, uuid) if uuid else [],
        "stack_file": str(workspace.stack_file(stack.name)),
    }
