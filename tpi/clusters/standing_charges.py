"""Estimating a cluster's standing charges: what bills while its nodes are off, and so after its last reading.

Those are its disks, its state volume and its reservation.
"""

import time
from typing import NamedTuple

from tpi import providers
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.stopping import StopReason
from tpi.formats.usage import ChargeHistory, Reading
from tpi.node.metering import charges, usage
from tpi.node.metering.usage import Amount


class Ends(NamedTuple):
    """Until when each charge has run, and its highest possible rate, if the cluster's descriptor tells that."""

    disks: float = 0
    reservation: float = 0
    disks_rate: float | None = None
    reservation_rate: float | None = None


def ends_so_far(
    cluster: Descriptor, reading: Reading, reason: StopReason | None, counted: dict[str, float], warnings: list[str]
) -> Ends:
    """How long the charges of a cluster that is off have run by now.

    `counted` has, for each reservation, the free places that are some cluster's already. This adds this cluster's.
    """
    now, since = time.time(), max(reading["at"], reason["at"] if reason else 0)
    ends = Ends(now, disks_rate=cluster.charges.get("disks"))
    reserved, noted = cluster.charges.get("reservation"), _history(reading).get("reservation")
    if not reserved or (noted and noted["id"] != reserved["id"] and since == reading["at"]):
        return ends  # The cluster has left the reading's reservation.
    pricing = providers.get(cluster.provider).pricing
    until, free, name = now, None, reserved["id"]
    try:
        until = min(now, pricing.reserved_until(cluster.site, name))
        if since and charges.is_gap(since, until):
            free = pricing.free_places(cluster.site, name, since, until)
    except TpiError as error:
        warnings.append(f"{name} is counted as if it were still active and unused. {error}")
    places = float(len(cluster.workers))
    if free is not None:
        places = min(places, max(0, free - counted.get(name, 0)))
        counted[name] = counted.get(name, 0) + places
    rate = charges.rate_for_places(reserved.get("per_hour"), len(cluster.workers), places)
    return ends._replace(reservation=until, reservation_rate=rate)


def cost(reading: Reading, reason: StopReason | None, ends: Ends, since: float = 0) -> float | None:
    """The dollars of standing charges from `since` until `ends`, or None if a price is unknown.

    `reason` is what the cluster left as it stopped itself, which may be later than its last reading.
    """
    history = _history(reading)
    total, known_until = usage.standing_cost(reading, since), reading["at"]
    disks, reserved = usage.standing_rates(history)
    if reason and reason["at"] > known_until and "standing" in reason:
        if since:
            until_stop = Ends(min(ends.disks, reason["at"]), min(ends.reservation, reason["at"]))
            total = total.plus(_accrued(disks, reserved, max(known_until, since), until_stop))
        else:
            total = Amount(0, reason["standing"][0])
        known_until = reason["at"]
        _, disks, reserved = reason["standing"]
    if disks and ends.disks_rate and ends.disks_rate < (charges.rate(history, charges.DISKS) or 0):  # It has shrunk.
        disks = min(disks, ends.disks_rate + (charges.rate(history, charges.STATE) or 0))
    if reserved and ends.reservation_rate is not None:
        reserved = min(reserved, ends.reservation_rate)
    return total.plus(_accrued(disks, reserved, max(known_until, since), ends)).dollars


def _history(reading: Reading) -> ChargeHistory:
    return reading.get("charges") or {"spans": {}, "open": []}


def _accrued(disks_rate: float | None, reservation_rate: float | None, start: float, ends: Ends) -> Amount:
    return usage.amount_within([(start, ends.disks, disks_rate), (start, ends.reservation, reservation_rate)])
