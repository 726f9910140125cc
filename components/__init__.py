"""Pulumi components. Importing this package does not import Pulumi: using a component does.

`base.Declarations` is what each provider implements, in a folder of its name here. plugin/ is `pulumi-resource-tpi`.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tpi.components.args import GpuClusterArgs, NetworkArgs, ObjectBucketArgs, SharedVolumeArgs
    from tpi.components.cluster import GpuCluster
    from tpi.components.network import Network
    from tpi.components.storage import ObjectBucket, SharedVolume

__all__ = [
    "GpuCluster",
    "GpuClusterArgs",
    "Network",
    "NetworkArgs",
    "ObjectBucket",
    "ObjectBucketArgs",
    "SharedVolume",
    "SharedVolumeArgs",
]
_MODULES = {"GpuCluster": "cluster", "Network": "network", "ObjectBucket": "storage", "SharedVolume": "storage"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'args')}"), name)
