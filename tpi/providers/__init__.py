"""Where clusters and storage run. Each provider is a package here that implements `base.Provider`.

This module finds them by name, and loads one only when it is asked for. docs/adding-a-provider.md is the guide.
"""

import functools
import importlib
from typing import TYPE_CHECKING

from tpi.formats import providers
from tpi.formats.descriptor import Descriptor
from tpi.formats.prices import StoredQuote
from tpi.formats.storage_descriptor import Storage

if TYPE_CHECKING:  # Job commands import this module, and would start slower with the stack files' models.
    from tpi.providers.backings import Backing
    from tpi.providers.base import Provider
    from tpi.providers.machines import Machines
    from tpi.providers.pricing import Price
    from tpi.spec.stack_file import Spec


@functools.cache
def get(name: str) -> "Provider":
    providers.traits_of(name)  # Which refuses a name that only a later tpi knows.
    provider: Provider = importlib.import_module(f"{__name__}.{name}.provider").PROVIDER
    return provider


def every() -> list["Provider"]:
    return [get(name) for name in providers.NAMES]


def machines_of(cluster: Descriptor) -> "Machines":
    return get(cluster.provider).machines(cluster.uuid, cluster.site)


def backing_of(storage: Storage) -> "Backing":
    return get(storage.provider).backing(storage)


def price(spec: "Spec", quote: StoredQuote | None = None) -> "Price":
    return get(spec.provider).pricing.price(spec, quote)


def explain(error: str) -> str | None:
    """An error of the Pulumi engine in a user's words, if any provider knows it."""
    return next(filter(None, (provider.explain(error) for provider in every())), None)
