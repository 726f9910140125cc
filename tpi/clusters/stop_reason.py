"""Why a cluster stopped itself. It publishes that where the provider can read it while all nodes are off."""

import logging

from tpi import providers, text
from tpi.errors import TpiError
from tpi.formats import parsing
from tpi.formats.descriptor import Descriptor
from tpi.formats.stopping import StopReason

log = logging.getLogger(__name__)


def read(cluster: Descriptor) -> StopReason | None:
    """None if it has left no reason, or if this person cannot read that. Ask only while its login node is off."""
    try:
        published = providers.machines_of(cluster).stop_reason(cluster.login.name)
        if not published.strip():
            return None
        reason = parsing.loads(StopReason, published, "A cluster's reason for stopping")
    except TpiError as error:
        log.info("Cannot tell why '%s' stopped: %s", cluster.id, error)
        return None
    if awaits_destroy(reason) and not reason.get("whole"):
        reason["kept"] = "an earlier tpi archived only its jobs' outputs, and not all else that they wrote"
    return reason


def is_teardown(reason: StopReason) -> bool:
    return reason["why"] == "teardown"


def awaits_destroy(reason: StopReason | None) -> bool:
    """Whether a teardown has saved everything to the archive, so that a destroy loses nothing."""
    return reason is not None and is_teardown(reason) and not reason["kept"]


def explain(cluster: Descriptor, reason: StopReason) -> str:
    """The reason as a phrase, with what to do about it."""
    if awaits_destroy(reason):
        return f"it was torn down into its archive. `tpi cluster destroy {cluster.id}` ends what still bills"
    if is_teardown(reason):
        return (
            f"its teardown stopped it, and kept its disk, because {reason['kept']}. "
            f"`tpi cluster start {cluster.id}` gets at its files, and `tpi cluster destroy {cluster.id}` ends "
            "what still bills"
        )
    if reason["why"] == "idle":
        why = "it was idle, and an operator's next push starts it"
    elif reason["why"] == "budget":
        why = f"it had spent its budget of {text.dollars(reason['budget']['dollars'] if reason['budget'] else None)}"
    else:
        why = "it had been ordered to stop"
    return f"{why}; {reason['kept']}" if reason["kept"] else why
