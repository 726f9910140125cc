"""Feeding the meters: each node's own time, and on the login node the disks, storage, reservations and spot prices."""

import logging
import math
import os
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from tpi.errors import TpiError
from tpi.files import write_json
from tpi.formats import layout, parsing
from tpi.formats.descriptor import FIRST_GROUP, Descriptor, Node
from tpi.formats.prices import StorageRate
from tpi.formats.usage import MeteredReservation, Span, SpotPrice
from tpi.node.daemon.updates import PendingUpdate
from tpi.node.metering import charges, uptime
from tpi.node.providers import registry
from tpi.node.providers.base import NodeProvider, ReservationState

log = logging.getLogger(__name__)

ASK_EVERY = 900

Answer = TypeVar("Answer")


def _spot_price_file(group: str) -> Path:
    return layout.SPOT_PRICE if group == FIRST_GROUP else layout.SPOT_PRICE.with_suffix(f".{group}.json")


def node_price(cluster: Descriptor, node: Node) -> float | None:
    """The dollars that an hour of a node costs now. The descriptor has the spot price only as of some update."""
    if not node.worker:
        return cluster.prices.get("jumphost")
    group = node.group or FIRST_GROUP
    if market := cluster.charges_of(group).get("spot"):
        latest = parsing.read(SpotPrice, _spot_price_file(group))
        if latest and latest["market"] == market:
            return latest["price"]
    return cluster.price_of(group)


class NodeMeter:
    """Counts this node's time, at the price that it has at each moment."""

    def __init__(self, name: str, cluster: Descriptor, booted: float) -> None:
        self._name = name
        if cluster.traits.borrowed_machines and not uptime.spans(0).get(name):
            booted = time.time()  # It may have been on for months before it joined.
        self._meter, self._lock, self._is_closed = uptime.Meter(name, booted), threading.Lock(), False
        self._listed_in: Descriptor | None = None

    def note(self, cluster: Descriptor, *, on: bool = True) -> None:
        """The call in which the node is no longer `on` is the last that counts.

        Only a descriptor that lists the node knows its price. A new one is counted from its boot once there is such,
        and one that is being removed goes by the last.
        """
        if cluster.find_node(self._name):
            self._listed_in = cluster
        if not self._listed_in:
            return
        cluster, node = self._listed_in, self._listed_in.node(self._name)
        group = node.group or FIRST_GROUP
        # No charges leave it open: an earlier tpi's descriptor reads the same as that of a cluster with none.
        # A provider that has reservations always names some charge, so nothing prepaid stays unmarked.
        prepaid = None
        if cluster.charges:
            prepaid = node.worker and charges.is_prepaid(cluster.charges_of(group))
        with self._lock:
            if not self._is_closed:
                self._is_closed = not on
                self._meter.note(node_price(cluster, node), on=on, prepaid=prepaid, group=group)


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
    """Notes the cluster's standing charges, and its spot prices."""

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
        for group in cluster.node_groups:
            self._note_spot_price(provider, group.name)
        self._noted_for, self._noted_at = cluster, time.monotonic()

    def _note_spot_price(self, provider: NodeProvider, group: str) -> None:
        if market := provider.cluster.charges_of(group).get("spot"):
            price = self._prices.get(f"{market['type']} in {market['zone']}", lambda: provider.spot_price(market))
            if price:
                write_json(_spot_price_file(group), SpotPrice(market=market, price=price))

    def _note_charges(self, provider: NodeProvider) -> None:
        cluster, billed = provider.cluster, provider.cluster.charges
        rates: dict[str, float | None] = {}
        if "disks" in billed:
            rates[charges.DISKS] = billed["disks"]
            rates[charges.STATE] = self._storage_rate(provider, billed["state"] | {"path": str(layout.STATE)})
        for uuid, storage in billed.get("storage", {}).items():
            rates[charges.STORAGE + uuid] = self._storage_rate(provider, storage)

        earlier = charges.open_reservations()  # The descriptor may have others by now, or none.
        interims = {each.item: self._interim(provider, each.noted, each.last) for each in earlier}
        reserved = {each.group: each.noted for each in earlier}
        unanswered = {each.group for each in earlier if interims[each.item] is None}
        for group in (group for group in cluster.node_groups if group.name not in unanswered):
            current, workers = cluster.charges_of(group.name).get("reservation"), len(group.workers)
            if current and (state := self._reservation(provider, current["id"])) and state.until == math.inf:
                reserved[group.name] = {**current, "workers": workers}
                item = charges.reservation_item(group.name, prepaid=current["prepaid"])
                rates[item] = charges.rate_for_places(current.get("per_hour"), workers, state.places)
        charges.note(rates, reserved, interims)

    def _reservation(self, provider: NodeProvider, reservation_id: str) -> ReservationState | None:
        about = f"{reservation_id} for {len(provider.cluster.workers_in(reservation_id))} workers"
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
