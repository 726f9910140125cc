"""Asking a running cluster what it would make of an edit, which changes nothing there."""

from tpi.clusters import activity
from tpi.errors import Refused, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.formats.operator_verbs import VET, VetRequest
from tpi.formats.resource_types import ClusterIdentity, ClusterInputs
from tpi.formats.wire import NotUnderstood
from tpi.remote import keys


def is_due(state: ClusterIdentity, inputs: ClusterInputs) -> bool:
    """Whether the edit has anything that only the cluster can judge."""
    is_new = _new_uids(state, inputs) or _new_gids(state, inputs) or _new_settings(state, inputs)
    return bool(inputs["admins"] != state["admins"] or is_new)


def _new_uids(state: ClusterIdentity, inputs: ClusterInputs) -> dict[str, int]:
    return {user: uid for user, uid in inputs["uids"].items() if user not in state["uids"]}


def _new_gids(state: ClusterIdentity, inputs: ClusterInputs) -> dict[str, int]:
    return dict(inputs.get("gids", {}).items() - state.get("gids", {}).items())


def _new_settings(state: ClusterIdentity, inputs: ClusterInputs) -> dict[str, list[str]]:
    """Another image may bring another Slurm."""
    same_slurm = state["software"]["image"] == inputs["software"]["image"]
    return inputs.get("slurm", {}) if same_slurm and inputs.get("slurm") != state.get("slurm") else {}


def require_acceptable(cluster: Descriptor, state: ClusterIdentity, inputs: ClusterInputs) -> None:
    """Raise if the update would fail halfway: on the login, on a UID or GID that is taken, or on Slurm's settings."""
    held = keys.held()
    if keys.matching(held, inputs["admins"]) and not keys.matching(held, cluster.admins):
        if keys.matching(held, state["admin_keys"]):  # An update that brings their key was cut off.
            return
        raise Refused(
            f"admins: you hold none of the keys that '{cluster.id}' admits now, so you cannot give it new ones. "
            "One of its admins has to apply this, with their own key still listed."
        )
    request: VetRequest = {
        "uids": _new_uids(state, inputs),
        "gids": _new_gids(state, inputs),
        "slurm": _new_settings(state, inputs),
        "leaving": sorted(state["uids"].keys() - inputs["uids"].keys()),
        "earlier_keys": list(state.get("slurm", {})),
    }
    if not request["uids"] and not request["gids"] and not request["slurm"]:
        return
    try:
        reply = activity.ask(cluster, VET, request)
    except Unreachable:  # The update has its own way with nodes that do not answer.
        return
    except NotUnderstood:  # This very update brings it the tpi that understands.
        return
    if reply["refused"]:
        raise Refused(reply["refused"])
