"""Asking a running cluster what it would make of an edit, which changes nothing there."""

from tpi.clusters import activity
from tpi.components.plugin.kind import Values
from tpi.errors import Refused, TpiError, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.remote import keys


def is_due(state: Values, inputs: Values) -> bool:
    return bool(inputs["admins"] != state["admins"] or _new_uids(state, inputs) or _new_settings(state, inputs))


def _new_uids(state: Values, inputs: Values) -> dict[str, int]:
    return {user: uid for user, uid in inputs["uids"].items() if user not in state["uids"]}


def _new_settings(state: Values, inputs: Values) -> Values:
    """Another image may bring another Slurm."""
    same_slurm = state["software"]["image"] == inputs["software"]["image"]
    return inputs.get("slurm", {}) if same_slurm and inputs.get("slurm") != state.get("slurm") else {}


def require_acceptable(cluster: Descriptor, state: Values, inputs: Values) -> None:
    """Otherwise the update would fail halfway: on the login, on a UID that is taken, or on Slurm's settings."""
    held = keys.held()
    if keys.among(held, inputs["admins"]) and not keys.among(held, cluster.admins):
        if keys.among(held, state["admin_keys"]):  # An update that brings their key was cut off.
            return
        raise Refused(
            f"admins: you hold none of the keys that '{cluster.id}' admits now, so you cannot give it new ones. "
            "One of its admins has to apply this, with their own key still listed."
        )
    request = {"uids": _new_uids(state, inputs), "slurm": _new_settings(state, inputs)}
    if not any(request.values()):
        return
    leaving = sorted(state["uids"].keys() - inputs["uids"].keys())
    try:
        reply = activity.ask(cluster, "vet", **request, leaving=leaving, earlier_keys=list(state.get("slurm", {})))
    except Unreachable:  # The update has its own way with nodes that do not answer.
        return
    except TpiError as error:
        if "does not understand" in str(error):  # This very update brings it the tpi that does.
            return
        raise
    if reply["refused"]:
        raise Refused(reply["refused"])
