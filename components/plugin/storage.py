"""The provider's side of storage: its identity, its data, its guard, and a cluster's hold on it."""

import json
import uuid
from functools import cache
from pathlib import Path

from tpi import __version__, providers
from tpi.clusters import known
from tpi.components.plugin.identity import refuse_if_newer
from tpi.components.plugin.kind import Kind, Values
from tpi.errors import TpiError, protected
from tpi.formats.storage_descriptor import Storage
from tpi.formats.unknowns import UNKNOWN
from tpi.providers import backings
from tpi.providers.discovery import Found
from tpi.spec.storage import StorageSpec
from tpi.storage import spend
from tpi.storage.status import still_attached
from tpi.workspace import recorded, stacks
from tpi.workspace.folder import Workspace


def _backing(identity: Values) -> backings.Backing:
    return providers.backing_of(Storage.from_json(identity | {"id": identity["storage"]}))


class StorageIdentity(Kind):
    """All else depends on this, so an edit that it refuses changes nothing, whether or not it is protected."""

    @staticmethod
    def inputs(storage: str, spec: StorageSpec, location: Values) -> Values:
        kind = {"provider": spec.provider, "type": spec.type, "backing": spec.backing}
        return {"storage": storage, **kind, "size_gb": spec.size_gb, "location": location, "tpi_version": __version__}

    def check(self, old: Values, new: Values) -> None:
        if not old:
            return
        storage = old["storage"]
        refuse_if_newer(storage, old["tpi_version"])
        instead = f"would replace '{storage}'. Make other storage, and move the data with `tpi storage cp`."
        if any(old[key] != new[key] for key in ("provider", "type", "backing")):
            raise TpiError(f"Changing the provider, the type, or what holds the data {instead}")
        backing = _backing(old | {"uuid": "", "site": old["location"]})
        table, keys = backing.fixed_keys
        for key in keys:
            if (before := old["location"].get(key)) != new["location"].get(key):
                raise TpiError(f"{table}.{key}: changing it from {before} {instead}")
        backing.check_edit(new["location"], old.get("size_gb"), new.get("size_gb"), instead)
        if old["location"].get("existing") and not new["location"].get("existing"):
            raise TpiError(f"s3.existing: tpi did not make the bucket of '{storage}', and may never delete it.")
        if (new.get("size_gb") or 0) < (old.get("size_gb") or 0):
            raise TpiError(f"size_gb: '{storage}' has {old['size_gb']} GB, and storage only grows.")

    def create(self, inputs: Values) -> tuple[str, Values]:
        outputs = {"uuid": str(uuid.uuid4()), "site": inputs["location"]}
        return outputs["uuid"], outputs | {"site": inputs["location"] | _backing(inputs | outputs).new_site()}

    def adopt(self, inputs: Values, found: Found) -> tuple[str, Values]:
        backing = _backing(inputs | {"uuid": found.uuid, "site": inputs["location"]})
        chosen = backing.new_site() if backing.storage.is_borrowed else found.site
        return found.uuid, {"uuid": found.uuid, "site": inputs["location"] | chosen}

    def foresee(self, state: Values, inputs: Values) -> Values:
        chosen = {
            key: value for key, value in state["site"].items() if key == "host_key" or key not in state["location"]
        }
        return {"site": chosen | inputs["location"]}

    def update(self, state: Values, inputs: Values) -> Values:
        _backing(state).prepare(state, inputs)
        return self.foresee(state, inputs)

    def delete(self, state: Values) -> None:
        _backing(state).sweep()
        known.forget_archive(state["uuid"])


class StorageData(Kind):
    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["descriptor"]["uuid"], self.update({}, inputs)

    def update(self, state: Values, inputs: Values) -> Values:
        if any(inputs.get(key) != state.get(key) for key in ("descriptor", "revision")):
            providers.backing_of(Storage.from_json(inputs["descriptor"])).ensure()
        return {}

    def exists(self, state: Values) -> bool:
        return providers.backing_of(Storage.from_json(state["descriptor"])).exists()

    def delete(self, state: Values) -> None:
        """Checks again, since `pulumi state delete` goes around the guard."""
        providers.backing_of(_unless_needed(state)).delete()


class StorageGuard(Kind):
    def create(self, inputs: Values) -> tuple[str, Values]:
        return inputs["descriptor"]["uuid"], self.update({}, inputs)

    def update(self, state: Values, inputs: Values) -> Values:
        return {"rates": spend.with_rate(state.get("rates", []), inputs.get("rate") or {})}

    def delete(self, state: Values) -> None:
        refuse_if_newer(state["descriptor"]["id"], state["tpi_version"])
        storage = _unless_needed(state)
        if not storage.is_borrowed:
            providers.backing_of(storage).exists()  # Without its keys or its server, the destroy would stop halfway.
            providers.backing_of(storage).require_unused()
        if state.get("rates") and (workspace := Workspace.around(Path.cwd())):
            spend.save_last(spend.read(storage, state["rates"], []), workspace)


def _unless_needed(state: Values) -> Storage:
    storage = Storage.from_json(state["descriptor"])
    if state["deletion_protection"] or recorded.earlier(storage.id).is_protected:
        raise protected("storage", storage.id)
    workspace = Workspace.around(Path.cwd())
    if clusters := stacks.attached_to(stacks.read(workspace), storage.uuid) if workspace else []:
        raise still_attached(storage.id, clusters)
    return storage


@cache
def keys_of_cluster(mount: str, cluster: str) -> Values | None:
    """Asked for each node. `mount` is JSON."""
    return providers.backing_of(Storage.from_json(json.loads(mount))).keys_for(cluster)


class Attachment(Kind):
    """In a cluster's stack. It comes before the mounts and goes after them, and the storage's guard looks for it."""

    def check(self, old: Values, new: Values) -> None:
        if old and new["mount"] != UNKNOWN and old["mount"]["uuid"] != new["mount"]["uuid"]:
            raise TpiError(f"storage: '{old['mount']['id']}' has been made anew. Detach it, and attach it again.")

    def create(self, inputs: Values) -> tuple[str, Values]:
        providers.backing_of(Storage.from_json(inputs["mount"])).attach(inputs["uuid"], inputs["site"])
        return inputs["mount"]["uuid"], self.update({}, inputs)

    def update(self, state: Values, inputs: Values) -> Values:
        """Needs no node, so a leaver's key ends even if the cluster is stopped."""
        providers.backing_of(Storage.from_json(inputs["mount"])).admit(inputs["uuid"], inputs["users"])
        keys_of_cluster.cache_clear()  # This process may have served a refresh.
        return {}

    def delete(self, state: Values) -> None:
        providers.backing_of(Storage.from_json(state["mount"])).detach(state["uuid"], state["site"])
