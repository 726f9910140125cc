"""The login node's watch on what the cluster is charged: its disks, storage and reservation, and the spot price."""

import math
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tpi import text
from tpi.errors import TpiError
from tpi.files import read_json, write_json
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.prices import StorageRate
from tpi.node.daemon import power_control
from tpi.node.metering import charges
from tpi.node.metering.uptime import Span
from tpi.node.providers.aws import ec2, reservation

ASK_EVERY = 900

Answer = TypeVar("Answer")


def price_of(cluster: Descriptor, worker: bool) -> float | None:
    """Dollars an hour of a node now. The descriptor has the spot price as it was at some update."""
    if worker and (market := cluster.charges.get("spot")):
        latest = read_json(layout.SPOT_PRICE)
        if latest and latest["market"] == market:
            return float(latest["price"])
    return cluster.prices.get("worker") if worker else cluster.prices.get("jumphost")


class Rates:
    def __init__(self) -> None:
        self._answers: dict[tuple[Any, ...], tuple[float, Any]] = {}
        self._noted: tuple[Descriptor | None, float] = (None, 0)

    def look(self, cluster: Descriptor) -> None:
        if cluster is self._noted[0] and time.monotonic() < self._noted[1] + charges.EVERY:
            return
        billed, rates = cluster.charges, dict[str, float | None]()
        if "disks" in billed:
            rates[charges.DISKS] = billed["disks"]
            rates[charges.STATE] = self._of_storage(billed["state"] | {"path": str(layout.STATE)})
        for uuid, storage in billed.get("storage", {}).items():
            rates[charges.STORAGE + uuid] = self._of_storage(storage)
        workers = tuple(node.name for node in cluster.nodes if node.worker)
        meanwhile, reserved = {}, None
        if earlier := charges.open_reservation():  # The descriptor may have another by now, or none.
            item, last, reserved = earlier
            meanwhile[item] = self._meanwhile(reserved, last, workers)
        if None not in meanwhile.values() and (current := billed.get("reservation")):
            standing = self._ask(reservation.describe, current["id"], workers)
            if standing and standing.until == math.inf:
                reserved = current | {"workers": len(workers)}
                item = charges.PREPAID if current["prepaid"] else charges.RESERVATION
                rates[item] = charges.for_places(current.get("per_hour"), len(workers), standing.places)
        charges.note(rates, reserved, meanwhile)
        if (market := billed.get("spot")) and (price := self._ask(_spot_price, market["type"], market["zone"])):
            write_json(layout.SPOT_PRICE, {"market": market, "price": price})
        self._noted = cluster, time.monotonic()

    def _meanwhile(self, reserved: dict[str, Any], last: Span, workers: tuple[str, ...]) -> charges.Meanwhile | None:
        """What a reservation has billed since its last span. None until AWS has answered."""
        if not (standing := self._ask(reservation.describe, reserved["id"], workers)):
            return None
        rate = last[2]
        if charges.is_gap(last[1], min(standing.until, time.time())):
            try:
                free = reservation.free_places(reserved["id"], last[1], standing.until)
            except (TpiError, OSError) as error:
                power_control.log(error)
                return None
            if free is not None:
                rate = charges.for_places(reserved.get("per_hour"), reserved["workers"], free)
        return charges.Meanwhile(standing.until, rate)

    def _of_storage(self, storage: StorageRate) -> float | None:
        if "per_hour" in storage:
            return float(storage["per_hour"])
        if "bucket" in storage:
            size = self._ask(_bucket_size, storage["bucket"], storage["region"])
        else:
            size = self._ask(_used, storage["path"]) if "path" in storage else None
        return None if size is None else charges.for_size(storage["per_tb_month"], size)

    def _ask(self, question: Callable[..., Answer], *arguments: Any) -> Answer | None:
        """The last answer holds until there is another. With none yet, a question that failed is put again soon."""
        answer: Answer | None
        asked_at, answer = self._answers.get((question, *arguments), (-math.inf, None))
        if time.monotonic() > asked_at + ASK_EVERY:
            try:
                answer = question(*arguments)
            except (TpiError, OSError) as error:
                power_control.log(error)
                if answer is None:
                    return None
            self._answers[question, *arguments] = time.monotonic(), answer
        return answer


def _used(path: str | Path) -> float:
    """EFS reports the size that it bills for."""
    if not os.path.ismount(path):
        raise TpiError(f"{path} is not mounted, so its size is not known.")
    return shutil.disk_usage(path).used


def _bucket_size(bucket: str, region: str) -> float | None:
    request = {
        "Namespace": "AWS/S3",
        "MetricName": "BucketSizeBytes",
        "Dimensions.member.1.Name": "BucketName",
        "Dimensions.member.1.Value": bucket,
        "Dimensions.member.2.Name": "StorageType",
        "Dimensions.member.2.Value": "StandardStorage",
        "StartTime": str(text.timestamp(time.time() - charges.SIZES_LAG)),
        "EndTime": str(text.timestamp(time.time())),
        "Period": str(charges.DAY),
        "Statistics.member.1": "Average",
    }
    reply = ec2.call("monitoring", "GetMetricStatistics", request, region)
    return _latest(reply.findall(".//{*}Datapoints/{*}member"), "{*}Timestamp", "{*}Average")


def _spot_price(ec2_type: str, zone: str) -> float | None:
    request = {"InstanceType.1": ec2_type, "AvailabilityZone": zone, "ProductDescription.1": "Linux/UNIX"}
    reply = ec2.call("ec2", "DescribeSpotPriceHistory", request | {"StartTime": str(text.timestamp(time.time()))})
    return _latest(reply.findall("{*}spotPriceHistorySet/{*}item"), "{*}timestamp", "{*}spotPrice")


def _latest(items: list[Any], moment: str, value: str) -> float | None:
    return float(max(items, key=lambda item: item.findtext(moment)).findtext(value)) if items else None
