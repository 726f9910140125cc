"""The descriptor's table `charges`: what the login node meters besides its nodes' time."""

from collections.abc import Mapping
from typing import Any

from tpi.formats import storage_descriptor
from tpi.formats.storage_descriptor import Storage
from tpi.spec import prices
from tpi.spec.cluster import ClusterSpec
from tpi.spec.quote import Quote
from tpi.spec.storage import StorageSpec


def rate(spec: StorageSpec) -> dict[str, float]:
    """What storage really bills: `per_tb_month` for what it holds, or `per_hour`. Empty if it is no spend of ours."""
    price = prices.of(spec)
    borrowed = spec.as_planned("").is_borrowed
    if price.basis != prices.STACK and (price.basis != prices.CATALOG or borrowed):
        return {}
    can_be_measured = spec.backing in (storage_descriptor.EFS, storage_descriptor.AWS_BUCKET)
    if price.per_tb_month and (can_be_measured or price.per_hour is None):
        return {"per_tb_month": price.per_tb_month}
    return {"per_hour": round(price.counted, 6)}


def of_storage(spec: StorageSpec, storage: Storage) -> dict[str, Any]:
    """Its rate, and where its size is found."""
    if "per_tb_month" not in (found := rate(spec)):
        return found
    if storage.backing == storage_descriptor.AWS_BUCKET:
        return found | {"bucket": storage.site["bucket"], "region": storage.site["region"]}
    return found | {"path": storage.path} if storage.backing == storage_descriptor.EFS else found


def of_cluster(spec: ClusterSpec, quote: Quote | None, zone: str, storage: Mapping[str, Any]) -> dict[str, Any]:
    """`storage` is what counts against its budget, by UUID."""
    table: dict[str, Any] = {"storage": dict(storage)} if storage else {}
    if not spec.aws or not (market := spec.market):
        return table
    table |= {"disks": round(prices.of_disks(spec), 6), "state": {"per_tb_month": prices.EFS_GB * 1000}}
    if market.spot and spec.price_per_node_hour is None:
        table["spot"] = {"type": market.ec2_type, "zone": zone}
    if spec.aws.reservation:
        table["reservation"] = {"id": spec.aws.reservation, "prepaid": spec.is_prepaid}
        if (worker := spec.node_prices(quote)["worker"]) is not None:
            table["reservation"]["per_hour"] = round(worker * spec.worker_count, 6)
    return table
