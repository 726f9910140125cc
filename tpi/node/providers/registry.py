"""Finding a provider's node-side code by its name. `base` says what its package has."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING

from tpi.formats import providers

if TYPE_CHECKING:  # Every verb loads this module, and few need more of a provider than its verbs' names.
    from tpi.formats.descriptor import Descriptor
    from tpi.node.providers.base import NodeProvider


def _package(provider: str) -> str | None:
    name = f"{__package__}.{provider}"
    return name if importlib.util.find_spec(name) else None


def for_cluster(cluster: "Descriptor") -> "NodeProvider":
    """The cluster's provider, or the defaults if that has no package here."""
    providers.traits_of(cluster.provider)  # Raises for one that is unknown.
    if package := _package(cluster.provider):
        provider: NodeProvider = importlib.import_module(f"{package}.provider").Provider(cluster)
    else:
        provider = importlib.import_module(f"{__package__}.base").NodeProvider(cluster)
    return provider


def find_verb(verb: str) -> Callable[..., None] | None:
    """The function of a `tpi-node` command that some provider has added."""
    for package in filter(None, map(_package, providers.NAMES)):
        verbs: dict[str, str] = getattr(importlib.import_module(package), "VERBS", {})
        if verb in verbs:
            module, _, name = verbs[verb].partition(":")
            function: Callable[..., None] = getattr(importlib.import_module(f"{package}.{module}"), name)
            return function
    return None
