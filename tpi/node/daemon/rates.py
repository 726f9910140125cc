"""Feeding the meters: each node's own time, and on the login node the disks, storage, reservation and spot price."""

import logging
import math
import os
import shutil
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from tpi.errors import TpiError
from tpi.files import write_json
from tpi.formats import layout, parsing
from tpi.formats.descriptor import Descriptor
from tpi.formats.prices import StorageRate
from tpi.formats.usage import MeteredReservation, Span, SpotPrice
from tpi.node.daemon.updates import PendingUpdate
from tpi.node.metering import charges, uptime
from tpi.node.providers import registry
from tpi.node.providers.base import NodeProvider, ReservationState

log = logging.getLogger(__name__)

ASK_EVERY = 900

Answer = TypeVar("Answer")


def node_price(cluster: Descriptor, worker: bool) -> float | None:
    """The dollars that an hour of a node costs now. The descriptor has the spot price only as of some update."""
    if not worker:
        return cluster.prices.get("jumphost")
    if market := cluster.charges.get("spot"):
        latest = parsing.read(SpotPrice, layout.SPOT_PRICE)
        if latest and latest["market"] == market:
            return latest["price"]
    return cluster.prices.get("worker")


class NodeMeter:
    """Counts this node's time, at the price that it has at each moment."""

    def __init__(self, name: str, cluster: Descriptor, booted: float) -> None:
        self._name = name
        if cluster.traits.borrowed_machines and not uptime.spans(0).get(name):
            booted = time.time()  # It may have been on for months before it joined.
        self._meter, self._lock, self._is_closed = uptime.Meter(name, booted), threading.Lock(), False

    def note(self, cluster: Descriptor, *, on: bool = True) -> None:
        """The call in which the node is no longer `on` is the last that counts."""
        worker = self._name != cluster.login.name or cluster.login.worker
        # No charges leave it open: an earlier tpi's descriptor reads the same as that of a cluster with none.
        # A provider that has reservations always names some charge, so nothing prepaid stays unmarked.
        prepaid = None
        if cluster.charges:
            prepaid = worker and charges.is_prepaid(cluster.charges)
        with self._lock:
            if not self._is_closed:
                self._is_closed = not on
                self._meter.note(node_price(cluster, worker), on=on, prepaid=prepaid)


class _Answers(Generic[Answer]):
    """The latest answer to each question of one kind. It holds until there is another."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._latest: dict[str, tuple[float, Answer | None]] = {}

    def get(self, about: str, ask: Callable[[], Answer | None]) -> Answer | None:
        """Ask again if the answer is old. With none yet, a question that failed is put again at the next call."""
        asked_at, answer = self._latest.get(about, (-math.inf, None))
        if time.monotonic() > asked_at + ASK_EVERY:
            try:
                answer = ask()
            except (TpiError, OSError) as error:
                log.warning("Cannot find out the %s of %s: %s", self._subject, about, error)
                if answer is None:
                    return None
            self._latest[about] = time.monotonic(), answer
        return answer


class ChargeMeter:
    """Notes the cluster's standing charges, and its spot price."""

    def __init__(self, update: PendingUpdate) -> None:
        self._update = update
        self._sizes, self._prices = _Answers[float]("size"), _Answers[float]("spot price")
        self._reservations = _Answers[ReservationState]("state")
        self._noted_for: Descriptor | None = None
        self._noted_at = 0.0

    def note(self, cluster: Descriptor) -> None:
        """It does so once a minute, and at once for a new descriptor."""
        if self._update.will_replace(cluster):
            return
        if cluster is self._noted_for and time.monotonic() < self._noted_at + charges.EVERY:
            return
        provider = registry.for_cluster(cluster)
        self._note_charges(provider)
        if market := cluster.charges.get("spot"):
            price = self._prices.get(f"{market['type']} in {market['zone']}", lambda: provider.spot_price(market))
            if price:
                write_json(layout.SPOT_PRICE, SpotPrice(market=market, price=price))
        self._noted_for, self._noted_at = cluster, time.monotonic()

    def _note_charges(self, provider: NodeProvider) -> None:
        billed, workers = provider.cluster.charges, len(provider.cluster.workers)
        rates: dict[str, float | None] = {}
        if "disks" in billed:
            rates[charges.DISKS] = billed["disks"]
            rates[charges.STATE] = self._storage_rate(provider, billed["state"] | {"path": str(layout.STATE)})
        for uuid, storage in billed.get("storage", {}).items():
            rates[charges.STORAGE + uuid] = self._storage_rate(provider, storage)

        interims: dict[str, charges.Interim | None] = {}
        reserved: MeteredReservation | None = None
        if earlier := charges.open_reservation():  # The descriptor may have another by now, or none.
            item, last, reserved = earlier
            interims[item] = self._interim(provider, reserved, last)
        if None not in interims.values() and (current := billed.get("reservation")):
            state = self._reservation(provider, current["id"])
            if state and state.until == math.inf:
                reserved = {**current, "workers": workers}
                item = charges.PREPAID if current["prepaid"] else charges.RESERVATION
                rates[item] = charges.rate_for_places(current.get("per_hour"), workers, state.places)
        charges.note(rates, reserved, interims)

    def _reservation(self, provider: NodeProvider, reservation_id: str) -> ReservationState | None:
        about = f"{reservation_id} for {len(provider.cluster.workers)} workers"
        return self._reservations.get(about, lambda: provider.reservation(reservation_id))

    def _interim(self, provider: NodeProvider, reserved: MeteredReservation, last: Span) -> charges.Interim | None:
        """What a reservation has billed since its last span. None until the cloud has answered."""
        state = self._reservation(provider, reserved["id"])
        if not state:
            return None
        _, noted_until, rate = last
        if charges.is_gap(noted_until, min(state.until, time.time())):
            try:
                free = provider.free_places(reserved["id"], noted_until, state.until)
            except (TpiError, OSError) as error:
                log.warning("Cannot find out how much of %s was free: %s", reserved["id"], error)
                return None
            if free is not None:
                rate = charges.rate_for_places(reserved.get("per_hour"), reserved["workers"], free)
        return charges.Interim(state.until, rate)

    def _storage_rate(self, provider: NodeProvider, storage: StorageRate) -> float | None:
        if "per_hour" in storage:
            return storage["per_hour"]
        size = None
        if "bucket" in storage:
            size = self._sizes.get(
                storage["bucket"], lambda: provider.bucket_size(storage["bucket"], storage["region"])
            )
        elif "path" in storage:
            size = self._sizes.get(storage["path"], lambda: _used_bytes(storage["path"]))
        return None if size is None else charges.rate_for_size(storage["per_tb_month"], size)


def _used_bytes(path: str) -> float:
    """A file system that bills for what it holds reports that size."""
    if not os.path.ismount(path):
        raise TpiError("it is not mounted")
    return shutil.disk_usage(path).used
