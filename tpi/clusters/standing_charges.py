"""A cluster's standing charges, which go on after its last reading: its disks, its state volume and its reservation."""

import time
from typing import NamedTuple

from tpi import providers
from tpi.clusters.stop_reason import Words
from tpi.errors import TpiError
from tpi.formats.descriptor import Descriptor
from tpi.node.metering import charges, usage
from tpi.node.metering.usage import Amount, Reading


class Ends(NamedTuple):
    """Until when each has billed, and the most dollars an hour that it can have, where the cluster's stack says."""

    disks: float = 0
    reservation: float = 0
    disks_rate: float | None = None
    reservation_rate: float | None = None


def so_far(cluster: Descriptor, reading: Reading, said: Words, counted: dict[str, float], warnings: list[str]) -> Ends:
    """`counted` has the free places of each reservation that are some cluster's already, and gets this one's."""
    now, since = time.time(), max(reading["at"], said.get("at", 0))
    ends = Ends(now, disks_rate=cluster.charges.get("disks"))
    reserved, noted = cluster.charges.get("reservation"), reading.get("charges", {}).get("reservation")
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
    rate = charges.for_places(reserved.get("per_hour"), len(cluster.workers), places)
    return ends._replace(reservation=until, reservation_rate=rate)


def cost(reading: Reading, said: Words, ends: Ends, since: float = 0) -> float | None:
    """`said` is what the cluster left as it stopped itself, which may be after its last reading."""
    found = reading.get("charges") or {"spans": {}, "open": []}
    total, at = usage.standing(reading, since), reading["at"]
    rates = usage.standing_rates(found)
    if said.get("at", 0) > at and "standing" in said:
        spent, *later = said["standing"]
        if since:
            earlier = Ends(min(ends.disks, said["at"]), min(ends.reservation, said["at"]))
            total = total.plus(_going_on(rates, max(at, since), earlier))
        else:
            total = Amount(0, spent)
        at, rates = said["at"], later
    disks, reserved = rates
    if disks and ends.disks_rate and ends.disks_rate < (charges.rate(found, charges.DISKS) or 0):  # It has shrunk.
        disks = min(disks, ends.disks_rate + (charges.rate(found, charges.STATE) or 0))
    if reserved and ends.reservation_rate is not None:
        reserved = min(reserved, ends.reservation_rate)
    return total.plus(_going_on([disks, reserved], max(at, since), ends)).dollars


def _going_on(rates: list[float | None], start: float, ends: Ends) -> Amount:
    return usage.within([start, end, rate] for end, rate in zip(ends[:2], rates, strict=True))
