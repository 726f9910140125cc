"""A cluster's first resource and its last: it holds the UUID, refuses harmful edits, and sweeps up."""

import re
import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tpi import __version__, providers, text
from tpi.components.plugin import rollout
from tpi.components.plugin.kind import Kind, Values
from tpi.errors import TpiError
from tpi.node.system import people
from tpi.providers.discovery import Found
from tpi.remote import keys, ssh

if TYPE_CHECKING:
    from tpi.spec.cluster import ClusterSpec


def _release(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)[:3]]


def refuse_if_newer(stack: str, version: str) -> None:
    if _release(version) > _release(__version__):
        raise TpiError(
            f"'{stack}' was last updated by tpi {version}, and this is tpi {__version__}. "
            f"Install tpi {version} or later."
        )


def _require_a_key(inputs: Values) -> None:
    if inputs["admins"] and not keys.among(keys.held(), inputs["admins"]):
        raise TpiError(
            f"admins: you hold none of these keys, so you would be locked out of '{inputs['cluster']}'. "
            f"List your own public key too. {keys.WHERE_FROM}"
        )


class ClusterIdentity(Kind):
    @staticmethod
    def inputs(
        cluster: str, spec: "ClusterSpec", mounts: Mapping[str, Any], location: Mapping[str, Any], volumes: Any = None
    ) -> Values:
        """`volumes` are the claims that pods have to be made with."""
        provider, own = providers.get(spec.provider), Values()
        if state_volume := provider.state_volume(spec):
            own["state_volume"] = state_volume
        if spec.slurm:
            own["slurm"] = spec.slurm
        return {
            **own,
            "cluster": cluster,
            "provider": spec.provider,
            "jumphost": spec.has_jumphost,
            "login": spec.node_names(cluster)[0],
            "nodes": provider.node_shapes(cluster, spec),
            "location": location,
            "software": provider.software(spec, volumes),
            "mounts": mounts,
            "admins": spec.admins,
            "uids": {user: account["uid"] for user, account in spec.accounts().items()},
            "price_per_hour": provider.pricing.nodes_per_hour(spec),
            "for_job": spec.for_job,
            "tpi_version": __version__,
        }

    def check(self, old: Values, new: Values) -> None:
        if not old:
            return
        self.check_edit(old, new)
        # Someone who only previews, and holds no key at all, is told nothing here: `update` refuses them.
        if new["admins"] != old["admins"] and keys.among(keys.held(), old["admins"] or [keys.own_key()]):
            _require_a_key(new)

    @staticmethod
    def check_edit(old: Values, new: Values) -> None:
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

    def create(self, inputs: Values) -> tuple[str, Values]:
        _require_a_key(inputs)
        identity = str(uuid.uuid4())
        outputs = {
            "uuid": identity,
            "site": providers.get(inputs["provider"]).new_site(inputs["location"]),
            "behind": [],
            "rollouts": 0,
        }
        installed = dict.fromkeys(inputs["nodes"], inputs["software"])
        return identity, outputs | {"admin_keys": inputs["admins"] or [keys.own_key()], "installed": installed}

    def adopt(self, inputs: Values, found: Found) -> tuple[str, Values]:
        outputs = self.create(inputs)[1]
        return found.uuid, outputs | {"uuid": found.uuid, "site": outputs["site"] | found.site}

    def unfinished(self, state: Values) -> bool:
        return bool(state["behind"])

    def foresee(self, state: Values, inputs: Values) -> Values:
        return self._outputs(state, inputs, behind=[])

    def update(self, state: Values, inputs: Values) -> Values:
        if not keys.among(keys.held(), state["admin_keys"] + inputs["admins"]):
            admins = text.some(people.admins(state["admin_keys"], {}))
            raise TpiError(f"Only an admin of '{state['cluster']}' can update it: ask {admins}. {keys.WHERE_FROM}")
        _require_a_key(inputs)
        providers.get(state["provider"]).prepare_edit(state, inputs)
        return self._outputs(state, inputs, rollout.prepare(state, inputs))

    def _outputs(self, state: Values, inputs: Values, behind: list[str]) -> Values:
        """`installed` is the software that each node gets now. `rollouts` counts the updates that may have drained."""
        outputs = {
            "installed": {n: state["installed"][n] if n in behind else inputs["software"] for n in inputs["nodes"]},
            "behind": behind,
            "rollouts": state["rollouts"] + any(rollout.disturbed(state, inputs)),
        }
        if inputs["admins"] != state["admins"]:
            outputs["admin_keys"] = inputs["admins"] or [keys.own_key()]
        return outputs

    def delete(self, state: Values) -> None:
        providers.get(state["provider"]).machines(state["uuid"], state["site"]).sweep()
        ssh.disconnect(state["uuid"])
