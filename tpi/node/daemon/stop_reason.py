"""Recording why the cluster stopped, where an operator can read it while every node is off."""

import json
import logging
import time

from tpi.errors import TpiError
from tpi.files import write_atomic
from tpi.formats import layout, parsing
from tpi.formats.descriptor import Descriptor
from tpi.formats.stopping import FORMAT, Cause, StopReason
from tpi.node.metering import usage
from tpi.node.providers import registry
from tpi.node.storage import unsent_notes

log = logging.getLogger(__name__)

_LONGEST = 255  # Characters of a cloud's tag.
_OPERATOR_STOPS_WITHIN = 600


def publish(cluster: Descriptor, why: Cause, kept: str | None, *, whole: bool = False, unsent: bool = False) -> None:
    """Write a `StopReason` with what has been spent up to now, and hand it to the provider."""
    meters = usage.meters(cluster, time.time())
    reason = StopReason(
        format=FORMAT,
        why=why,
        kept=kept,
        at=int(time.time()),
        spent=usage.rounded(usage.total(meters["spans"]).dollars),
        budget=cluster.spending.get("budget"),
    )
    if whole:
        reason["whole"] = True
    if unsent:
        reason["unsent"] = True
    if (so_far := usage.standing_cost(meters)).seconds:
        disks, reservation = usage.standing_rates(meters["charges"])
        reason["standing"] = usage.rounded(so_far.dollars), usage.rounded(disks), usage.rounded(reservation)
    try:
        write_atomic(layout.STOP_REASON, _serialize(reason))
        layout.STOPPED.parent.mkdir(exist_ok=True)
        layout.STOPPED.touch()
    except OSError as error:  # Without the first of these files, the reason would never be withdrawn.
        log.warning("The reason for the stop cannot be written: %s", error)
        reason["kept"] = kept or f"a disk failed: {error.strerror}"
    registry.for_cluster(cluster).publish_stop_reason(_serialize(reason))


def _serialize(reason: StopReason) -> str:
    """Its JSON, with `kept` cut short if that is too long."""
    reason = reason.copy()
    while len(text := json.dumps(reason, separators=(",", ":"))) > _LONGEST and len(kept := reason["kept"] or "") > 3:
        reason["kept"] = kept[:-4] + "..."
    return text


def withdraw(cluster: Descriptor) -> None:
    """Remove the reason, if there is one, of a cluster that runs again.

    One of its two files stays until the provider has done so too, so that a failure there is tried again. Workers halt
    themselves while they see `STOPPED`, so that goes first, unless the other has gone with the node's last disk.
    """
    if layout.STOP_REASON.exists() or layout.STOPPED.exists():
        if not cluster.traits.ephemeral_nodes:
            layout.STOPPED.unlink(missing_ok=True)
        registry.for_cluster(cluster).publish_stop_reason("")
        layout.STOPPED.unlink(missing_ok=True)
        layout.STOP_REASON.unlink(missing_ok=True)


def describe_unsent(cluster: Descriptor) -> str | None:
    """Name the files that the nodes have yet to upload, if there may be any."""
    try:
        return unsent_notes.describe(unsent_notes.read(cluster))
    except (TpiError, OSError) as error:
        return f"it cannot tell what its nodes have yet to upload: {error}"


def note_operators_stop(cluster: Descriptor) -> str | None:
    """Publish a reason for an operator's stop only if files are not in their bucket, and name those."""
    if unsent := describe_unsent(cluster):
        publish(cluster, "operator", unsent, unsent=True)
    return unsent


def operator_is_stopping(booted: float) -> bool:
    """Whether an operator's stop has just published a reason, which must then stay."""
    reason = parsing.read(StopReason, layout.STOP_REASON)
    if not reason or reason["why"] != "operator":
        return False
    return reason["at"] > max(booted, time.time() - _OPERATOR_STOPS_WITHIN)
