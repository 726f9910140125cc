"""Standing charges: what bills whether nodes are on or off. The login node notes them, from its first note on."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from tpi.files import read_json, write_json
from tpi.formats import layout
from tpi.node.metering.uptime import Span

FORMAT = 1
EVERY = 60
HOURS_A_MONTH = 730
DAY = 86_400
TB = 1000 * 2**30  # AWS prices storage by the GB of 2^30 bytes.
SIZES_LAG = 3 * DAY  # S3 reports a bucket's size once a day, and late.

DISKS, STATE, RESERVATION = "disks", "state", "reservation"
PREPAID = "prepaid"  # A reservation that was paid for in advance, which no budget counts.
STORAGE = "storage:"  # With a UUID. It counts against the budget, but is no part of the cluster's own cost.

# `spans` has those of each item. The last of an item that is `open` goes on, also while the login node is off.
# `reservation` is the open one as the descriptor had it, with the number of `workers`.
Charges = dict[str, Any]


class Meanwhile(NamedTuple):
    until: float
    rate: float | None


def is_prepaid(table: Mapping[str, Any]) -> bool:
    """Of a descriptor's `charges`."""
    return bool(table.get("reservation", {}).get("prepaid"))


def for_size(per_tb_month: float, size: float) -> float:
    """Dollars an hour for this many bytes. To three digits, or a volume in use would get a span for each note."""
    return float(f"{per_tb_month * size / TB / HOURS_A_MONTH:.3g}")


def reserved_until(state: str, end_date: float | None) -> float:
    """When a reservation stopped billing. AWS does not say when one was cancelled, so that gives 0."""
    if state == "active":
        return math.inf
    return end_date if end_date and state == "expired" else 0


def for_places(per_hour: float | None, workers: int, places: float) -> float | None:
    """A reservation's rate for a cluster that has only so many places in it, since others have taken the rest."""
    return per_hour and round(per_hour * min(1, places / workers), 6)


def one_period(since: float, until: float) -> int:
    """Seconds, in the whole hours that CloudWatch takes, for it to give one average. It may round the start down."""
    return (math.ceil((until - since) / 3600) + 1) * 3600


def _stored() -> Charges:
    try:
        return read_json(layout.CHARGES) or {"spans": {}, "open": []}
    except ValueError:
        return {"spans": {}, "open": []}


def open_reservation() -> tuple[str, Span, dict[str, Any]] | None:
    """The one that billed at the last note: its item, its last span, and what that note said of it."""
    found = _stored()
    items = [item for item in found["open"] if item in (RESERVATION, PREPAID)]
    return (items[0], found["spans"][items[0]][-1], found["reservation"]) if items else None


def is_gap(since: float, now: float) -> bool:
    """Whether nothing was noted for so long that the login node must have been off."""
    return now - since >= 3 * EVERY


def note(
    rates: Mapping[str, float | None],
    reservation: Mapping[str, Any] | None = None,
    meanwhile: Mapping[str, Meanwhile | None] = {},
) -> None:
    """`rates` are the dollars an hour of all that bills now, and `reservation` is the one among them.

    `meanwhile` has what AWS says of an item's time since the last note. One that is None stays as it is until AWS does.
    """
    found, now = _stored(), round(time.time(), 1)
    if not rates and not found["open"]:
        return
    spans: dict[str, list[Span]] = found["spans"]
    waiting = {item for item, told in meanwhile.items() if told is None}
    for item in set(found["open"]) - waiting:
        last = spans[item][-1]
        until, rate = meanwhile.get(item) or _at_the_least(item, last, rates, now)
        if (end := min(now, until)) > last[1] and rate != last[2]:
            spans[item].append([last[1], end, rate])
        else:
            last[1] = max(last[1], end)
    for item, rate in rates.items():
        if item not in found["open"] or spans[item][-1][1:] != [now, rate]:
            spans.setdefault(item, []).append([now, now, rate])
    noted = {"spans": spans, "open": sorted({*rates, *waiting}), "reservation": reservation}
    write_json(layout.CHARGES, {"format": FORMAT, **noted})


def _at_the_least(item: str, last: Span, rates: Mapping[str, float | None], now: float) -> Meanwhile:
    """Nobody noted when in a stop an item shrank or went, and a budget must not be charged for what never billed."""
    if not is_gap(last[1], now):
        return Meanwhile(now, last[2])
    if item not in rates:
        return Meanwhile(0, last[2])
    rate = rates[item]
    return Meanwhile(now, last[2] if rate is None or last[2] is None else min(rate, last[2]))


def read(now: float) -> Charges:
    """Up to `now`, unless the login node has just booted, and has yet to see what ended while it was off."""
    found = _stored()
    for last in (found["spans"][item][-1] for item in found["open"]):
        if last[1] < now and not is_gap(last[1], now):
            last[1] = now
    return {"spans": found["spans"], "open": found["open"], "reservation": found.get("reservation")}


def rate(found: Charges, *items: str) -> float | None:
    """Dollars an hour that these go on billing."""
    rates = [found["spans"][item][-1][2] for item in items if item in found["open"]]
    return None if None in rates else sum(rates)
