"""The rate at which storage bills, as its stack and the descriptors of its clusters keep it."""

from tpi import providers
from tpi.formats.prices import StorageRate
from tpi.formats.storage_descriptor import Storage
from tpi.providers import pricing
from tpi.spec.storage import StorageSpec


def rate(spec: StorageSpec) -> StorageRate:
    """What storage really bills. Empty if it is no spend of ours."""
    price = providers.price(spec)
    is_ours = price.basis == pricing.CATALOG and not spec.as_planned("").is_borrowed
    if price.basis != pricing.STACK and not is_ours:
        return {}
    can_be_measured = providers.get(spec.provider).pricing.can_measure(spec.backing)
    if price.per_tb_month and (can_be_measured or price.per_hour is None):
        return {"per_tb_month": price.per_tb_month}
    return {"per_hour": round(price.counted, 6)}


def for_budget(spec: StorageSpec, storage: Storage) -> StorageRate:
    """The rate of storage that counts against a cluster's budget, with where the login node finds its size."""
    found = rate(spec)
    if "per_tb_month" not in found:
        return found
    return found | providers.get(spec.provider).pricing.where_measured(storage)
