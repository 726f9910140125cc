"""Standing charges: what bills whether nodes are on or off. The login node notes them, from its first note on."""

import logging
import math
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tpi.files import write_json
from tpi.formats import layout, parsing
from tpi.formats.descriptor import FIRST_GROUP
from tpi.formats.prices import GroupCharges
from tpi.formats.usage import FORMAT, ChargeHistory, MeteredReservation, Span
from tpi.node.metering.uptime import extend_last

log = logging.getLogger(__name__)

EVERY = 60
HOURS_A_MONTH = 730
DAY = 86_400
TB = 1000 * 2**30  # Clouds price storage by the GB of 2^30 bytes.
SIZES_LAG = 3 * DAY  # S3 reports a bucket's size once a day, and late.

# The items of `ChargeHistory`.
DISKS, STATE, RESERVATION = "disks", "state", "reservation"
PREPAID = "prepaid"  # A reservation that was paid for in advance, which no budget counts.
# Unless a reservation is the first group's, its item goes on with a colon and the group's name.
STORAGE = "storage:"  # With a UUID. It counts against the budget, but is no part of the cluster's own cost.


class Interim(NamedTuple):
    """What an item has billed since the last note."""

    until: float
    rate: float | None


class OpenReservation(NamedTuple):
    group: str
    item: str
    last: Span
    noted: MeteredReservation  # What the last note said of it.


def reservation_item(group: str, *, prepaid: bool) -> str:
    kind = PREPAID if prepaid else RESERVATION
    return kind if group == FIRST_GROUP else f"{kind}:{group}"


def reserved_for(items: Iterable[str], *kinds: str) -> dict[str, str]:
    """Those of the items that are reservations, by default of either kind, each with its group."""
    parts = ((item, *item.partition(":")[::2]) for item in items)
    return {item: group or FIRST_GROUP for item, kind, group in parts if kind in (kinds or (RESERVATION, PREPAID))}


def noted_reservations(history: ChargeHistory) -> dict[str, MeteredReservation]:
    """By group, those that billed at the last note."""
    first = history.get("reservation")
    return ({FIRST_GROUP: first} if first else {}) | history.get("reservations", {})


def is_prepaid(charges: GroupCharges) -> bool:
    """Whether a group's workers are in a reservation that was paid for in advance."""
    return "reservation" in charges and charges["reservation"]["prepaid"]


def rate_for_size(per_tb_month: float, size: float) -> float:
    """Dollars an hour for this many bytes. To three digits, or a volume in use would get a span for each note."""
    return float(f"{per_tb_month * size / TB / HOURS_A_MONTH:.3g}")


def reserved_until(state: str, end_date: float | None) -> float:
    """When a reservation stopped billing. A cloud may not say when one was cancelled, so that gives 0."""
    if state == "active":
        return math.inf
    return end_date if end_date and state == "expired" else 0


def rate_for_places(per_hour: float | None, workers: int, places: float) -> float | None:
    """A reservation's rate for a cluster that has only so many places in it, since others have taken the rest."""
    return per_hour and round(per_hour * min(1, places / workers), 6)


def one_period(since: float, until: float) -> int:
    """Seconds, in the whole hours that a metrics API takes, for it to give one average. It may round the start."""
    return (math.ceil((until - since) / 3600) + 1) * 3600


def _stored() -> ChargeHistory:
    try:
        stored = parsing.read(ChargeHistory, layout.CHARGES)
    except parsing.Damaged as error:
        log.warning("%s Standing charges are counted anew.", error)
        stored = None
    return stored or {"spans": {}, "open": []}


def open_reservations() -> list[OpenReservation]:
    """Those that billed at the last note."""
    history = _stored()
    noted = noted_reservations(history)
    return [
        OpenReservation(group, item, history["spans"][item][-1], noted[group])
        for item, group in reserved_for(history["open"]).items()
        if group in noted
    ]


def is_gap(since: float, now: float) -> bool:
    """Whether nothing was noted for so long that the login node must have been off."""
    return now - since >= 3 * EVERY


def note(
    rates: Mapping[str, float | None],
    reservations: Mapping[str, MeteredReservation] = {},
    interims: Mapping[str, Interim | None] = {},
) -> None:
    """Record the dollars an hour of all that bills now. `reservations` are those among them, by group.

    `interims` has what the cloud says of an item's time since the last note. One that is None stays as it is until
    the cloud has answered.
    """
    history, now = _stored(), round(time.time(), 1)
    if not rates and not history["open"]:
        return
    spans = history["spans"]
    waiting = {item for item, interim in interims.items() if interim is None}
    for item in set(history["open"]) - waiting:
        _, noted_until, noted_rate = spans[item][-1]
        until, rate = interims.get(item) or _least_interim(item, spans[item][-1], rates, now)
        end = min(now, until)
        if end > noted_until and rate != noted_rate:
            spans[item].append((noted_until, end, rate))
        else:
            extend_last(spans[item], end)
    for item, rate in rates.items():
        goes_on = item in history["open"] and spans[item][-1][1] == now and spans[item][-1][2] == rate
        if not goes_on:
            spans.setdefault(item, []).append((now, now, rate))
    still_open = sorted({*rates, *waiting})
    record = ChargeHistory(format=FORMAT, spans=spans, open=still_open, reservation=reservations.get(FIRST_GROUP))
    if others := {group: each for group, each in reservations.items() if group != FIRST_GROUP}:
        record["reservations"] = others
    write_json(layout.CHARGES, record)


def _least_interim(item: str, last: Span, rates: Mapping[str, float | None], now: float) -> Interim:
    """The least that an item can have billed since its last span.

    Nobody noted when in a stop it shrank or went, and a budget must not be charged for what never billed.
    """
    _, noted_until, noted_rate = last
    if not is_gap(noted_until, now):
        return Interim(now, noted_rate)
    if item not in rates:
        return Interim(0, noted_rate)
    rate = rates[item]
    return Interim(now, noted_rate if rate is None or noted_rate is None else min(rate, noted_rate))


def read(now: float) -> ChargeHistory:
    """The charges up to `now`, unless the login node has just booted and has yet to see what ended while it was off."""
    history = _stored()
    for item in history["open"]:
        if not is_gap(history["spans"][item][-1][1], now):
            extend_last(history["spans"][item], now)
    history.pop("format", None)
    return history


def rate(history: ChargeHistory, *items: str) -> float | None:
    """The dollars an hour that these items go on billing, or None if that is not known of one."""
    rates = [history["spans"][item][-1][2] for item in items if item in history["open"]]
    return None if None in rates else sum(filter(None, rates))
