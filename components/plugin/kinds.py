"""Finds the class for a type of resource. One is loaded when a stack has it: imports are most of a quiet update.

`tpi:NAME:Thing` is the class `Thing` in components/NAME/kinds.py. The types that every provider shares are listed here.
"""

import importlib
import threading

from tpi import __version__
from tpi.components.plugin.kind import Kind
from tpi.components.plugin.properties import Json
from tpi.errors import TpiError
from tpi.formats import providers, resource_types
from tpi.formats.pulumi import type_in
from tpi.spec import network

_SHARED_MODULES: dict[str, str] = {
    resource_types.IDENTITY: "plugin.identity",
    resource_types.NODE_CONFIG: "plugin.configuration",
    resource_types.CLUSTER_CONFIG: "plugin.configuration",
    resource_types.GUARD: "plugin.guard",
    resource_types.PROTECTION: "plugin.guard",
    resource_types.KIND: "plugin.guard",
    resource_types.ATTACHMENT: "plugin.storage",
    resource_types.STORAGE_IDENTITY: "plugin.storage",
    resource_types.STORAGE_DATA: "plugin.storage",
    resource_types.STORAGE_GUARD: "plugin.storage",
    resource_types.NETWORK_IDENTITY: f"{network.PROVIDER}.network_kinds",
    resource_types.NETWORK_GUARD: f"{network.PROVIDER}.network_kinds",
}

_loaded: dict[str, Kind[Json, Json]] = {}
_loading = threading.Lock()


def is_identity(urn: str) -> bool:
    """Whether this is the first resource of its stack, whose id is the stack's UUID."""
    return type_in(urn) in (resource_types.IDENTITY, resource_types.STORAGE_IDENTITY, resource_types.NETWORK_IDENTITY)


def for_urn(urn: str) -> Kind[Json, Json]:
    resource_type = type_in(urn)
    with _loading:
        if resource_type not in _loaded:
            _loaded[resource_type] = _class_of(resource_type)()
    return _loaded[resource_type]


def _class_of(resource_type: str) -> type[Kind[Json, Json]]:
    _, provider, name = resource_type.split(":")
    module = f"{provider}.kinds" if provider in providers.NAMES else _SHARED_MODULES.get(resource_type)
    if module:
        found = getattr(importlib.import_module(f"tpi.components.{module}"), name, None)
        if isinstance(found, type) and issubclass(found, Kind):
            return found
    raise TpiError(f"This stack has a {resource_type}, which tpi {__version__} does not know. Install a newer tpi.")
