"""Creating, changing and destroying storage: an edit of the stack file, and then what plain Pulumi would do."""

from typing import TypedDict

from tpi import policy, providers
from tpi.clusters import known, orphans, stack_lookup
from tpi.errors import NotFound, TpiError, deletion_protection_error
from tpi.formats import providers as register
from tpi.formats import storage_descriptor
from tpi.lifecycle import cost_estimate, networks, updates
from tpi.spec import names
from tpi.spec.reading import Values, validate
from tpi.spec.stack_file import STORAGE, StackFile, overlaid
from tpi.spec.storage import StorageSpec
from tpi.storage import status
from tpi.storage.status import StorageInfo
from tpi.text import Confirm, Say
from tpi.tools import pulumi, s3_server
from tpi.workspace import defaults, stacks
from tpi.workspace.folder import Workspace


class BucketCredentials(TypedDict):
    """What `tpi storage credentials --json` prints. What is not needed is None."""

    id: str
    status: str
    bucket: str
    endpoint: str | None
    region: str
    access_key_id: str | None
    secret_access_key: str | None
    role: str | None


def plan(workspace: Workspace, storage_id: str, values: Values) -> tuple[StackFile, StorageSpec]:
    """The stack file, not yet saved, with `values` set."""
    workspace.require_free(names.check_id(storage_id), "storage")
    file = StackFile(workspace.stack_file(storage_id))
    merged = overlaid(file.table(STORAGE) or {"provider": register.DEFAULT, "type": "shared"}, values)
    if not file.has(STORAGE) and (provider := str(merged["provider"]).lower()) in register.NAMES:
        merged = providers.get(provider).complete_storage(merged, lambda: defaults.read(workspace))
    spec = validate(StorageSpec, merged, str(file.path) if file.has(STORAGE) else "tpi storage create")
    normalised = {"provider": spec.provider, "type": spec.type, "size_gb": spec.size_gb}
    file.update(STORAGE, merged | {key: value for key, value in normalised.items() if key in values})
    return file, spec


def create(
    workspace: Workspace, storage_id: str | None, values: Values, say: Say, *, confirm: Confirm | None = None
) -> StorageInfo:
    """Set `values` in the stack file, and bring the storage up. Running it again finishes an interrupted one."""
    storage_id = names.check_id(storage_id or updates.random_id("s"))
    with updates.lock_stack(workspace, storage_id):
        file, spec = plan(workspace, storage_id, values)
        policy.enforce(workspace, {storage_id: spec})
        if (stack := stacks.read(workspace, storage_id).get(storage_id)) and stack.is_complete:
            raise TpiError(f"Storage '{storage_id}' exists. To change it, use `tpi storage edit {storage_id}`.")
        for line in orphans.require_new(workspace, storage_id, spec):
            say(line)
        pulumi.require()
        if network := cost_estimate.agree_to_storage(workspace, storage_id, spec, confirm or say):
            networks.bring_up(workspace, network, say)
        if spec.backing == storage_descriptor.SERVER:
            s3_server.ensure(say)
        file.save()
        try:
            updates.up(workspace, storage_id, say)
        except TpiError as error:
            raise TpiError(
                f"{error}\nEdit {file.path} if need be: `tpi storage create --name {storage_id}` tries again."
                + cost_estimate.still_billing(stacks.read(workspace, storage_id).get(storage_id))
            ) from None
    say(f"{storage_id}: {status.READY}. Mount it with `tpi cluster attach CLUSTER {storage_id}`.")
    return status.info(workspace, storage_id)


def edited(workspace: Workspace, storage_id: str, values: Values) -> tuple[StackFile, StorageSpec]:
    """The stack file of storage that exists, not yet saved, with `values` set."""
    if not workspace.stack_file(storage_id).exists():
        stack_lookup.find(workspace, storage_id, "storage")
    file = StackFile(workspace.stack_file(storage_id))
    if not file.has(STORAGE):
        raise TpiError(f"{file.path} is missing, or has no {STORAGE}.")
    file.update(STORAGE, values)
    spec = file.storage()
    if "size_gb" in values:
        file.update(STORAGE, {"size_gb": spec.size_gb})
    return file, spec


def edit(workspace: Workspace, storage_id: str, values: Values, say: Say) -> StorageInfo:
    """Set these keys of the stack file, remove those that are None, and apply the file."""
    stack_lookup.find(workspace, storage_id, "storage")
    with updates.lock_stack(workspace, storage_id):
        updates.apply(workspace, storage_id, edited(workspace, storage_id, values)[0], say)
    return status.info(workspace, storage_id)


def destroy(workspace: Workspace, storage_id: str, confirm: Confirm, say: Say) -> StorageInfo:
    """Delete storage and all that is in it. Its file stays, and so does data that tpi did not make."""
    described = status.info(workspace, storage_id)
    orphans.refuse_if_orphaned(described)
    stack = stack_lookup.find(workspace, storage_id, "storage")
    if not stack.resources:
        say(f"Storage '{storage_id}' is not up, so there is nothing to destroy.")
        return described
    if stack.is_protected:
        raise deletion_protection_error("storage", storage_id)
    if clusters := described["clusters"]:
        raise status.still_attached(storage_id, clusters)
    pulumi.require()
    if described["existing"]:
        confirm(f"Forget '{storage_id}'? Its data at {described['location']} stays as it is.")
    else:
        confirm(f"Destroy '{storage_id}', and delete every file in it for good?")
    with updates.lock_stack(workspace, storage_id):
        updates.destroy(workspace, storage_id, say)
    say(f"{storage_id}: {status.DESTROYED}{cost_estimate.still_billing(stack, destroyed=True)}")
    return {**described, "status": status.DESTROYED, "uuid": None}


def credentials(workspace: Workspace, storage_id: str) -> BucketCredentials:
    """How to reach a bucket from this machine."""
    try:
        storage = status.require_ready(workspace, storage_id)
    except NotFound:
        for cluster in known.refreshed(workspace):
            if any((mount["id"], mount["type"]) == (storage_id, "object") for mount in cluster.mounts):
                raise TpiError(
                    f"Only an operator, in its workspace, gets a key to '{storage_id}'. On '{cluster.id}', your jobs "
                    "and shells find the bucket by themselves, and from here `tpi storage cp` reaches it."
                ) from None
        raise
    settings = providers.backing_of(storage).connection().settings
    return {
        "id": storage_id,
        "status": status.READY,
        "bucket": settings["bucket"],
        "endpoint": settings.get("endpoint"),
        "region": settings["region"],
        "access_key_id": settings.get("access_key_id"),
        "secret_access_key": settings.get("secret_access_key"),
        "role": settings.get("role"),
    }
