"""Refusing to start a cluster that has spent its budget, since it would only stop again."""

import time

from tpi import text
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.stopping import StopReason
from tpi.node.metering import charges, usage


def require_unspent(cluster: Descriptor, reason: StopReason | None) -> None:
    """Raise if it stopped for its budget, which has neither been raised since, nor begun a new period."""
    if not reason or reason["why"] != "budget":
        return
    if charges.is_prepaid(cluster.charges) and "standing" not in reason:  # An earlier tpi counted prepaid workers.
        return
    spent, budget = reason["budget"], cluster.spending.get("budget")
    if not spent or not budget or budget["period"] != spent["period"] or budget["dollars"] > spent["dollars"]:
        return
    if usage.period_start(spent["period"], time.time()) <= reason["at"]:
        raise TpiError(
            f"'{cluster.id}' has spent its budget of {text.dollars(spent['dollars'])}. "
            f"Raise `budget` in its stack file, and run `tpi cluster edit {cluster.id} --start`."
        )
