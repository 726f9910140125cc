"""The class of each type of resource. One is loaded when a stack has it, since imports are most of a quiet update."""

import importlib
import threading

from tpi import __version__
from tpi.components.plugin.kind import Kind
from tpi.errors import TpiError
from tpi.workspace import stacks

_CLASSES = {
    stacks.IDENTITY: "plugin.identity.ClusterIdentity",
    stacks.NODE_CONFIG: "plugin.configuration.NodeConfig",
    stacks.CLUSTER_CONFIG: "plugin.configuration.ClusterConfig",
    stacks.GUARD: "plugin.guard.ClusterGuard",
    stacks.PROTECTION: "plugin.guard.Protection",
    stacks.KIND: "plugin.guard.StackKind",
    stacks.ATTACHMENT: "plugin.storage.Attachment",
    stacks.STORAGE_IDENTITY: "plugin.storage.StorageIdentity",
    stacks.STORAGE_DATA: "plugin.storage.StorageData",
    stacks.STORAGE_GUARD: "plugin.storage.StorageGuard",
    stacks.NETWORK_IDENTITY: "aws.network_resources.NetworkIdentity",
    stacks.NETWORK_GUARD: "aws.network_resources.NetworkGuard",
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
    return _type(urn) in (stacks.IDENTITY, stacks.STORAGE_IDENTITY, stacks.NETWORK_IDENTITY)


def of(urn: str) -> Kind:
    name = _type(urn)
    if name not in _CLASSES:
        raise TpiError(f"This stack has a {name}, which tpi {__version__} does not know. Install a newer tpi.")
    with _loading:
        if name not in _loaded:
            module, _, its_class = _CLASSES[name].rpartition(".")
            _loaded[name] = getattr(importlib.import_module(f"tpi.components.{module}"), its_class)()
    return _loaded[name]
