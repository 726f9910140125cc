"""Estimating a cluster's standing charges: what bills while its nodes are off, and so after its last reading.

Those are its disks, its state volume and its groups' reservations.
"""

import time
from typing import NamedTuple

from tpi import providers
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.formats.prices import Reservation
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
    noted, billed = charges.noted_reservations(_history(reading)), []
    for group in cluster.node_groups:
        reserved = cluster.charges_of(group.name).get("reservation")
        # The group may have left the reading's reservation.
        if reserved and (noted.get(group.name, reserved)["id"] == reserved["id"] or since != reading["at"]):
            billed.append(_reserved_since(since, cluster, reserved, len(group.workers), counted, warnings))
    if not billed:
        return ends
    until, rate = _as_one(billed, since)
    return ends._replace(reservation=until, reservation_rate=rate)


def _reserved_since(
    since: float,
    cluster: Descriptor,
    reserved: Reservation,
    workers: int,
    counted: dict[str, float],
    warnings: list[str],
) -> tuple[float, float | None]:
    """Until when a group's reservation has billed, and at what rate."""
    pricing = providers.get(cluster.provider).pricing
    until, free, name = time.time(), None, reserved["id"]
    try:
        until = min(until, pricing.reserved_until(cluster.site, name))
        if since and charges.is_gap(since, until):
            free = pricing.free_places(cluster.site, name, since, until)
    except TpiError as error:
        warnings.append(f"{name} is counted as if it were still active and unused. {error}")
    places = float(workers)
    if free is not None:
        places = min(places, max(0, free - counted.get(name, 0)))
        counted[name] = counted.get(name, 0) + places
    return until, charges.rate_for_places(reserved.get("per_hour"), workers, places)


def _as_one(billed: list[tuple[float, float | None]], since: float) -> tuple[float, float | None]:
    """The last end of several reservations, and the one rate that comes to what they have billed by then."""
    last = max(until for until, _ in billed)
    if len(billed) == 1 or last <= since:
        return last, billed[0][1]
    dollars = usage.amount_within((since, until, rate) for until, rate in billed).dollars
    return last, dollars and dollars * 3600 / (last - since)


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
