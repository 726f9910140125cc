"""Storage as `tpi storage list` and `info` show it."""

from typing import Any

from tpi import text
from tpi.clusters import orphans, stack_lookup
from tpi.errors import TpiError
from tpi.formats import resource_types, storage_descriptor
from tpi.formats.storage_descriptor import Storage
from tpi.spec.stack_file import StackFile
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace
from tpi.workspace.stacks import Stack

READY, DESTROYED = "READY", "DESTROYED"

Shown = dict[str, Any]


def require_ready(workspace: Workspace, storage_id: str) -> Storage:
    if storage := stack_lookup.find(workspace, storage_id, "storage").storage():
        return storage
    orphans.refuse_to_pass_over(info(workspace, storage_id))
    raise TpiError(f"Storage '{storage_id}' is not up. `tpi storage create --name {storage_id}` brings it up.")


def still_attached(storage_id: str, clusters: list[str]) -> TpiError:
    return TpiError(
        f"Storage '{storage_id}' is attached to {text.some(clusters)}. "
        f"First run `tpi cluster detach {clusters[0]} {storage_id}`, "
        "or remove it as that cluster's `archive` or `backup`."
    )


def list_storage(workspace: Workspace) -> list[Shown]:
    found = stacks.read(workspace)
    return [_describe(workspace, stack, found) for stack in stacks.of_kind(workspace, found, "storage")]


def info(workspace: Workspace, storage_id: str) -> Shown:
    found = stacks.read(workspace)
    return _describe(workspace, stack_lookup.find(workspace, storage_id, "storage", found), found)


def _location(backing: str, site: dict[str, Any]) -> str | None:
    if backing in (storage_descriptor.EFS, storage_descriptor.OPENZFS):
        return (
            f"{'EFS' if backing == storage_descriptor.EFS else 'FSx for OpenZFS'} in {site.get('zone', site['region'])}"
        )
    if backing == storage_descriptor.AWS_BUCKET:
        return f"{'s3://' + site['bucket'] if 'bucket' in site else 'S3'} in {site['region']}"
    if backing in (storage_descriptor.EXPORT, storage_descriptor.FILER):
        return f"{site['server']}:{site['path']}"
    if backing == storage_descriptor.CLAIM:
        return f"the claim {site['claim']} in {storage_descriptor.place_of(site)}"
    if backing == storage_descriptor.S3:
        return f"s3://{site['bucket']}" + (f" at {site['endpoint']}" if site.get("endpoint") else "")
    return "this machine"


def _describe(workspace: Workspace, stack: Stack, found: dict[str, Stack]) -> Shown:
    """What is deployed, where anything is; else what the stack file asks for."""
    path, spec, problem = workspace.stack_file(stack.name), None, None
    try:
        if not path.exists():
            raise TpiError(f"{path} is missing")
        spec = StackFile(path).storage()
    except TpiError as error:
        problem = str(error)
    status, reason = stacks.phase(stack, resource_types.STORAGE_IDENTITY) or (READY, None)
    facts = stack.output(resource_types.STORAGE_IDENTITY)
    if not facts and spec:
        facts = {**spec.model_dump(), "backing": spec.backing, "site": spec.location(stack.name)}
    storage = stack.storage()
    described = {
        "id": stack.name,
        "status": status,
        "reason": "; ".join(filter(None, [reason, problem])) or None,
        "name": (spec and spec.name) or stack.name,
        **{key: facts.get(key) for key in ("uuid", "provider", "type", "size_gb")},
        "mount": storage_descriptor.mount_path(facts["type"], stack.name) if facts else None,
        "location": _location(facts["backing"], facts["site"]) if facts else None,
        "bucket": facts.get("site", {}).get("bucket"),
        "existing": bool(storage and storage.is_borrowed),
        "read_only": storage.read_only if storage else bool(spec and spec.read_only),
        "deletion_protection": stack.is_protected if stack.is_whole else bool(spec and spec.deletion_protection),
        "clusters": stacks.attached_to(found, facts["uuid"]) if "uuid" in facts else [],
        "stack_file": str(path),
    }
    return orphans.amend(workspace, stack, spec, described)
