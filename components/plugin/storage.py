"""The provider's side of storage: its identity, its data, its guard, and a cluster's hold on it."""

import json
import uuid
from functools import cache
from pathlib import Path

from tpi import __version__, providers
from tpi.clusters import known
from tpi.components.plugin.identity import refuse_another_identifier, refuse_if_newer
from tpi.components.plugin.kind import NOT_KNOWN, Kind
from tpi.errors import TpiError, deletion_protection_error
from tpi.formats import parsing, resource_types
from tpi.formats.buckets import BucketKeys
from tpi.formats.providers import Site
from tpi.formats.resource_types import StorageInputs
from tpi.formats.storage_descriptor import Storage
from tpi.formats.unknowns import has_unknowns
from tpi.providers import backings
from tpi.providers.discovery import Found
from tpi.spec.storage import StorageSpec
from tpi.storage import spend
from tpi.storage.status import still_attached
from tpi.workspace import recorded, stacks
from tpi.workspace.folder import Workspace

Identity = resource_types.StorageIdentity
Data = resource_types.StorageData
Guard = resource_types.StorageGuard
Attached = resource_types.Attachment


def _backing(inputs: StorageInputs, storage_uuid: str, site: Site) -> backings.Backing:
    storage = Storage(inputs["storage"], storage_uuid, inputs["provider"], inputs["type"], inputs["backing"], site)
    return providers.backing_of(storage)


class StorageIdentity(Kind[StorageInputs, Identity]):
    """All else depends on this, so an edit that it refuses changes nothing, whether or not it is protected."""

    @staticmethod
    def inputs(storage: str, spec: StorageSpec, location: Site) -> StorageInputs:
        return {
            "storage": storage,
            "provider": spec.provider,
            "type": spec.type,
            "backing": spec.backing,
            "size_gb": spec.size_gb,
            "location": location,
            "tpi_version": __version__,
        }

    def check(self, old: StorageInputs, new: StorageInputs) -> None:
        if not old:
            return
        storage = old["storage"]
        refuse_if_newer(storage, old["tpi_version"])
        instead = f"would replace '{storage}'. Make other storage, and move the data with `tpi storage cp`."
        if any(old.get(key) != new.get(key) for key in ("provider", "type", "backing")):
            raise TpiError(f"Changing the provider, the type, or what holds the data {instead}")
        refuse_another_identifier(old, new)
        backing = _backing(old, "", old["location"])
        table, keys = backing.fixed_keys
        for key in keys:
            if (before := old["location"].get(key)) != new["location"].get(key):
                raise TpiError(f"{table}.{key}: changing it from {before} {instead}")
        backing.check_edit(new["location"], old.get("size_gb"), new.get("size_gb"), instead)
        if old["location"].get("existing") and not new["location"].get("existing"):
            raise TpiError(f"s3.existing: tpi did not make the bucket of '{storage}', and may never delete it.")
        if (new.get("size_gb") or 0) < (old.get("size_gb") or 0):
            raise TpiError(f"size_gb: '{storage}' has {old['size_gb']} GB, and storage only grows.")

    def create(self, inputs: StorageInputs) -> tuple[str, Identity]:
        identity, location = str(uuid.uuid4()), inputs["location"]
        return identity, {"uuid": identity, "site": location | _backing(inputs, identity, location).new_site()}

    def adopt(self, inputs: StorageInputs, found: Found) -> tuple[str, Identity]:
        backing = _backing(inputs, found.uuid, inputs["location"])
        chosen = backing.new_site() if backing.storage.is_borrowed else found.site
        return found.uuid, {"uuid": found.uuid, "site": inputs["location"] | chosen}

    def foresee(self, state: Identity, inputs: StorageInputs) -> Identity:
        if has_unknowns(inputs["location"]):
            return {"site": NOT_KNOWN}
        chosen = {
            key: value for key, value in state["site"].items() if key == "host_key" or key not in state["location"]
        }
        return {"site": parsing.checked(Site, chosen, "The storage's site") | inputs["location"]}

    def update(self, state: Identity, inputs: StorageInputs) -> Identity:
        _backing(state, state["uuid"], state["site"]).prepare(state, inputs)
        return self.foresee(state, inputs)

    def delete(self, state: Identity) -> None:
        _backing(state, state["uuid"], state["site"]).sweep()
        known.forget_archive(state["uuid"])


class StorageData(Kind[Data, Data]):
    """The data itself, where no other Pulumi provider makes it."""

    def create(self, inputs: Data) -> tuple[str, Data]:
        self.update({}, inputs)
        return str(inputs["descriptor"]["uuid"]), {}

    def update(self, state: Data, inputs: Data) -> None:
        if any(inputs.get(key) != state.get(key) for key in ("descriptor", "revision")):
            providers.backing_of(Storage.from_json(inputs["descriptor"])).ensure()

    def exists(self, state: Data) -> bool:
        return providers.backing_of(Storage.from_json(state["descriptor"])).exists()

    def delete(self, state: Data) -> None:
        """Checks again, since `pulumi state delete` goes around the guard."""
        providers.backing_of(_unless_needed(state)).delete()


class StorageGuard(Kind[Guard, Guard]):
    """A storage's last resource. It keeps the history of its price, and refuses a destroy while it is needed."""

    def create(self, inputs: Guard) -> tuple[str, Guard]:
        return str(inputs["descriptor"]["uuid"]), self.update({}, inputs)

    def update(self, state: Guard, inputs: Guard) -> Guard:
        return {"rates": spend.with_rate(state.get("rates") or [], inputs.get("rate") or {})}

    def delete(self, state: Guard) -> None:
        refuse_if_newer(str(state["descriptor"]["id"]), state["tpi_version"])
        storage = _unless_needed(state)
        if not storage.is_borrowed:
            providers.backing_of(storage).exists()  # Without its keys or its server, the destroy would stop halfway.
            providers.backing_of(storage).require_unused()
        rates, workspace = state.get("rates"), Workspace.around(Path.cwd())
        if rates and workspace:
            spend.save_last(spend.read(storage, rates, []), workspace)


def _unless_needed(state: Data | Guard) -> Storage:
    """The storage, if it is neither protected nor attached."""
    storage = Storage.from_json(state["descriptor"])
    if state["deletion_protection"] or recorded.earlier(storage.id).is_protected:
        raise deletion_protection_error("storage", storage.id)
    workspace = Workspace.around(Path.cwd())
    if workspace and (clusters := stacks.attached_to(stacks.read(workspace), storage.uuid)):
        raise still_attached(storage.id, clusters)
    return storage


@cache
def keys_of_cluster(mount: str, cluster: str) -> BucketKeys | None:
    """A cluster's keys to a bucket. They are asked for each node, so `mount` is JSON text, which can be cached."""
    return providers.backing_of(Storage.from_json(json.loads(mount))).keys_for(cluster)


class Attachment(Kind[Attached, Attached]):
    """In a cluster's stack. It comes before the mounts and goes after them, and the storage's guard looks for it."""

    def check(self, old: Attached, new: Attached) -> None:
        if old and old["mount"]["uuid"] != new["mount"]["uuid"]:
            raise TpiError(f"storage: '{old['mount']['id']}' has been made anew. Detach it, and attach it again.")

    def create(self, inputs: Attached) -> tuple[str, Attached]:
        providers.backing_of(Storage.from_json(inputs["mount"])).attach(inputs["uuid"], inputs["site"])
        self.update(inputs, inputs)
        return inputs["mount"]["uuid"], inputs

    def update(self, state: Attached, inputs: Attached) -> None:
        """Needs no node, so a leaver's key ends even if the cluster is stopped."""
        providers.backing_of(Storage.from_json(inputs["mount"])).admit(inputs["uuid"], inputs["users"])
        keys_of_cluster.cache_clear()  # This process may have served a refresh.

    def delete(self, state: Attached) -> None:
        providers.backing_of(Storage.from_json(state["mount"])).detach(state["uuid"], state["site"])
