"""A cluster's first resource and its last: it holds the UUID, refuses harmful edits, and sweeps up."""

import re
import uuid
from collections.abc import Callable, Mapping

from tpi import __version__, providers, text
from tpi.components.plugin import rollout, slurm_upgrade
from tpi.components.plugin.kind import NOT_KNOWN, Kind
from tpi.errors import TpiError
from tpi.formats import parsing, resource_types
from tpi.formats.providers import Site
from tpi.formats.resource_types import ClusterInputs, MountedClaim, StorageInputs
from tpi.formats.storage_descriptor import Mount
from tpi.formats.unknowns import has_unknowns
from tpi.node.system import people
from tpi.providers.discovery import Found
from tpi.remote import keys, ssh
from tpi.spec.cluster import ClusterSpec

State = resource_types.ClusterIdentity


def _release(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def refuse_if_newer(stack: str, version: str) -> None:
    """Raise if the stack was last updated by a later tpi, whose resources this one might harm."""
    if _release(version) > _release(__version__):
        raise TpiError(
            f"'{stack}' was last updated by tpi {version}, and this is tpi {__version__}. "
            f"Install tpi {version} or later."
        )


def _require_a_key(inputs: ClusterInputs) -> None:
    if inputs["admins"] and not keys.matching(keys.held(), inputs["admins"]):
        raise TpiError(
            f"admins: you hold none of these keys, so you would be locked out of '{inputs['cluster']}'. "
            f"List your own public key too. {keys.WHERE_FROM}"
        )


def refuse_another_identifier(old: ClusterInputs | StorageInputs, new: ClusterInputs | StorageInputs) -> None:
    """The engine would take the caller's Pulumi provider for another place, and replace all that it has made."""
    before = old.get("provider_identifier")
    if before != new.get("provider_identifier"):
        remedy = f"Give it the identifier '{before}' again." if before else "Give it no identifier."
        raise TpiError(f"providers: with this provider's identifier, Pulumi would replace every resource. {remedy}")


def inputs_from_spec(cluster: str) -> dict[str, Callable[[ClusterSpec], object]]:
    """How each input that depends on nothing but the spec follows from it. Each is apart, since a preview may know
    only some."""
    return {
        "cluster": lambda spec: cluster,
        "provider": lambda spec: spec.provider,
        "jumphost": lambda spec: spec.has_jumphost,
        "login": lambda spec: spec.node_names(cluster)[0],
        "nodes": lambda spec: providers.get(spec.provider).node_shapes(cluster, spec),
        "state_volume": lambda spec: providers.get(spec.provider).state_volume(spec),
        "admins": lambda spec: spec.admins,
        "uids": lambda spec: {user: account["uid"] for user, account in spec.accounts().items()},
        "gids": lambda spec: spec.team_gids() or None,
        "price_per_hour": lambda spec: providers.get(spec.provider).pricing.nodes_per_hour(spec),
        "for_job": lambda spec: spec.for_job,
        "tpi_version": lambda spec: __version__,
    }


class ClusterIdentity(Kind[ClusterInputs, State]):
    """All else in a cluster depends on this, so an edit that it refuses changes nothing."""

    # A secret `slurm` may share a word with an admin's key or the image, and these outputs go into the descriptor.
    may_quote_secrets = False

    @staticmethod
    def inputs(
        cluster: str,
        spec: ClusterSpec,
        mounts: Mapping[str, Mount],
        location: Site,
        volumes: list[MountedClaim] | None = None,
    ) -> ClusterInputs:
        """What the component would declare, for a plan. `volumes` are the claims that pods have to be made with."""
        values = {key: derive(spec) for key, derive in inputs_from_spec(cluster).items()}
        values |= {"slurm": spec.slurm or None, "location": location, "mounts": dict(mounts)}
        values["software"] = providers.get(spec.provider).software(spec, volumes or [])
        return parsing.checked(ClusterInputs, {key: value for key, value in values.items() if value is not None})

    def check(self, old: ClusterInputs, new: ClusterInputs) -> None:
        if not old:
            return
        self.check_edit(old, new)
        # Someone who only previews, and holds no key at all, is told nothing here: `update` refuses them.
        if new["admins"] != old["admins"] and keys.matching(keys.held(), old["admins"] or [keys.own_key()]):
            _require_a_key(new)

    @staticmethod
    def check_edit(old: ClusterInputs, new: ClusterInputs) -> None:
        """What is refused whoever asks."""
        cluster = old["cluster"]
        refuse_if_newer(cluster, old["tpi_version"])
        if new.get("for_job") and not old.get("for_job"):
            raise TpiError(f"for_job: this would tear '{cluster}' down. tpi sets it only on a cluster that it makes.")
        if new["provider"] != old["provider"]:
            raise TpiError(
                f"provider: changing {old['provider']} to {new['provider']} would delete the homes and jobs of "
                f"'{cluster}'. Make another cluster, and destroy this one when you have what you need from it."
            )
        refuse_another_identifier(old, new)
        providers.get(old["provider"]).check_edit(old, new)
        if old["jumphost"] and not new["jumphost"]:
            raise TpiError(f"nodes: '{cluster}' has a jumphost, which it keeps for life. Add `jumphost: true`.")
        if new["jumphost"] and not old["jumphost"]:
            raise TpiError(
                f"nodes: '{cluster}' was made as a single node without a jumphost, and cannot get one or grow. "
                "Make another cluster; `jumphost: true` lets one of a single worker grow later."
            )
        if old["admins"] and not new["admins"]:
            raise TpiError(
                f"admins: this removes the last admin's key, and '{cluster}' would go to whichever machine runs "
                "the update. List the key of whoever takes over."
            )
        owners = {uid: user for user, uid in old["uids"].items()}
        for user, uid in new["uids"].items():
            if old["uids"].get(user, uid) != uid:
                raise TpiError(f"users.{user}.uid: their files belong to UID {old['uids'][user]}, which must stay.")
            if owners.get(uid, user) != user:
                raise TpiError(
                    f"users.{user}: UID {uid} owns the files of '{owners[uid]}'. Give '{user}' another `uid`."
                )

    def create(self, inputs: ClusterInputs) -> tuple[str, State]:
        return self._new(inputs, slurm_upgrade.of_new(inputs))

    @staticmethod
    def _new(inputs: ClusterInputs, images: State) -> tuple[str, State]:
        _require_a_key(inputs)
        identity = str(uuid.uuid4())
        return identity, images | {
            "uuid": identity,
            "site": providers.get(inputs["provider"]).new_site(inputs["location"]),
            "behind": [],
            "rollouts": 0,
            "admin_keys": inputs["admins"] or [keys.own_key()],
        }

    def adopt(self, inputs: ClusterInputs, found: Found) -> tuple[str, State]:
        outputs = self._new(inputs, slurm_upgrade.of_adopted(inputs, found))[1]
        return found.uuid, outputs | {"uuid": found.uuid, "site": outputs["site"] | found.site}

    def unfinished(self, state: State) -> bool:
        return bool(state["behind"])

    def foresee(self, state: State, inputs: ClusterInputs) -> State:
        if not has_unknowns([inputs["nodes"], inputs["software"]]):
            if not has_unknowns(inputs.get("slurm")):
                slurm_upgrade.require_possible_by_names(state, inputs)
            return self._outputs(state, inputs, behind=[])
        outputs: State = {"installed": NOT_KNOWN, "rollouts": NOT_KNOWN, "behind": []}
        if inputs["admins"] != state["admins"]:
            outputs["admin_keys"] = NOT_KNOWN
        return outputs

    def update(self, state: State, inputs: ClusterInputs) -> State:
        if not keys.matching(keys.held(), state["admin_keys"] + inputs["admins"]):
            admins = text.some(people.admins(state["admin_keys"], {}))
            raise TpiError(f"Only an admin of '{state['cluster']}' can update it: ask {admins}. {keys.WHERE_FROM}")
        _require_a_key(inputs)
        providers.get(state["provider"]).prepare_edit(state, inputs)
        return self._outputs(state, inputs, rollout.prepare(state, inputs))

    def _outputs(self, state: State, inputs: ClusterInputs, behind: list[str]) -> State:
        """`installed` is the software that each node gets now. `rollouts` counts the updates that may have drained."""
        software = slurm_upgrade.software(state, inputs)
        # A new worker's Slurm must not be ahead of the controller's.
        kept = dict.fromkeys(behind, state["installed"][state["login"]]) | state["installed"]
        outputs: State = {
            "installed": {n: kept[n] if n in behind else software for n in inputs["nodes"]},
            "default_image": slurm_upgrade.default_image(state, inputs),
            "behind": behind,
            "rollouts": state["rollouts"] + any(rollout.disturbed(state, inputs)),
        }
        if inputs["admins"] != state["admins"]:
            outputs["admin_keys"] = inputs["admins"] or [keys.own_key()]
        return outputs

    def delete(self, state: State) -> None:
        providers.get(state["provider"]).machines(state["uuid"], state["site"]).sweep()
        ssh.disconnect(state["uuid"])
