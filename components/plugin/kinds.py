"""The class of each type of resource. One is loaded when a stack has it, since imports are most of a quiet update."""

import importlib
import threading

from tpi import __version__
from tpi.components.plugin.kind import Kind
from tpi.errors import TpiError
from tpi.formats import resource_types

_CLASSES = {
    resource_types.IDENTITY: "plugin.identity.ClusterIdentity",
    resource_types.NODE_CONFIG: "plugin.configuration.NodeConfig",
    resource_types.CLUSTER_CONFIG: "plugin.configuration.ClusterConfig",
    resource_types.GUARD: "plugin.guard.ClusterGuard",
    resource_types.PROTECTION: "plugin.guard.Protection",
    resource_types.KIND: "plugin.guard.StackKind",
    resource_types.ATTACHMENT: "plugin.storage.Attachment",
    resource_types.STORAGE_IDENTITY: "plugin.storage.StorageIdentity",
    resource_types.STORAGE_DATA: "plugin.storage.StorageData",
    resource_types.STORAGE_GUARD: "plugin.storage.StorageGuard",
    resource_types.NETWORK_IDENTITY: "aws.network_resources.NetworkIdentity",
    resource_types.NETWORK_GUARD: "aws.network_resources.NetworkGuard",
    "tpi:ssh:Inventory": "ssh.inventory.Inventory",
    **{
        f"tpi:{provider}:{name}": f"{provider}.resources.{name}"
        for provider, names in {
            "aws": ("Placement", "Prices", "Recovery", "Node"),
            "kubernetes": ("Admission", "Node", "Door"),
            "ssh": ("Machine", "StateExport"),
            "local": ("Network", "StateVolume", "Node"),
        }.items()
        for name in names
    },
}

_loaded: dict[str, Kind] = {}
_loading = threading.Lock()


def _type(urn: str) -> str:
    return urn.split("::")[2].rpartition("$")[2]


def is_identity(urn: str) -> bool:
    return _type(urn) in (resource_types.IDENTITY, resource_types.STORAGE_IDENTITY, resource_types.NETWORK_IDENTITY)


def of(urn: str) -> Kind:
    name = _type(urn)
    if name not in _CLASSES:
        raise TpiError(f"This stack has a {name}, which tpi {__version__} does not know. Install a newer tpi.")
    with _loading:
        if name not in _loaded:
            module, _, its_class = _CLASSES[name].rpartition(".")
            _loaded[name] = getattr(importlib.import_module(f"tpi.components.{module}"), its_class)()
    return _loaded[name]
