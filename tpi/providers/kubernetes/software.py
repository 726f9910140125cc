"""What a pod is made with, and so what a busy node keeps until its jobs have ended."""

from collections.abc import Iterable, Mapping
from typing import Any

from tpi.formats import storage_descriptor


def claims_of(mounts: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"uuid": mount["uuid"], "claim": mount["site"]["claim"], "read_only": mount["read_only"]}
        for mount in sorted(mounts, key=lambda mount: str(mount["id"]))
        if mount["backing"] == storage_descriptor.CLAIM
    ]


def mountable(software: Mapping[str, Any], mounts: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Those for which a pod has the claim or the device."""
    return [
        mount
        for mount in mounts
        if (
            claims_of([mount])[0] in software["claims"]
            if mount["type"] == "shared"
            else "fuse_resource" in software["pod"]
        )
    ]
