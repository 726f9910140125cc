"""The resources of a shared volume on AWS."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_aws as aws

from tpi.components.aws.scope import Scope
from tpi.deploys.mount_units import EFS_OPTIONS
from tpi.providers.aws.leftovers import MOUNT_TARGET
from tpi.spec.storage import StorageSpec

_OPENZFS_OPTIONS = "nfsvers=4.1,nconnect=16,rsize=1048576,wsize=1048576,timeo=600"
BACKUP_DAYS = 7


def declare(
    scope: Scope, spec: StorageSpec, network: Mapping[str, Any]
) -> tuple[dict[str, Any], list[pulumi.Resource]]:
    """What the descriptor's site gains, and what must exist before that can be used."""
    assert spec.aws
    group = scope.security_group("nfs", network["vpc"])
    site, ready = (_efs if spec.aws.filesystem == "efs" else _openzfs)(scope, spec, network["zones"], group)
    return site | {"security_group": group.id}, ready


def _efs(
    scope: Scope, spec: StorageSpec, zones: Mapping[str, Any], group: aws.ec2.SecurityGroup
) -> tuple[dict[str, Any], list[pulumi.Resource]]:
    volume = scope.efs("data", spec.deletion_protection)
    recovery = scope.recovery([MOUNT_TARGET], volume, group)
    ready: list[pulumi.Resource] = [
        aws.efs.MountTarget(
            f"{scope.name}-{zone}",
            file_system_id=volume.id,
            subnet_id=subnets["private"],
            security_groups=[group.id],
            opts=scope.options(recovery),
        )
        for zone, subnets in zones.items()
    ]
    if spec.aws and spec.aws.backups:
        ready.append(
            aws.efs.BackupPolicy(
                scope.name, file_system_id=volume.id, backup_policy={"status": "ENABLED"}, opts=scope.options()
            )
        )
    return {"server": volume.dns_name, "path": "/", "options": EFS_OPTIONS}, ready


def _openzfs(
    scope: Scope, spec: StorageSpec, zones: Mapping[str, Any], group: aws.ec2.SecurityGroup
) -> tuple[dict[str, Any], list[pulumi.Resource]]:
    assert spec.aws
    recovery = scope.recovery(["aws:fsx/openZfsFileSystem:OpenZfsFileSystem"], group)
    volume = aws.fsx.OpenZfsFileSystem(
        f"{scope.name}-data",
        deployment_type="SINGLE_AZ_2",
        storage_capacity=spec.size_gb,
        throughput_capacity=spec.aws.throughput,
        subnet_ids=[zones[str(spec.aws.zone)]["private"]],
        security_group_ids=[group.id],
        automatic_backup_retention_days=BACKUP_DAYS * spec.aws.backups,
        copy_tags_to_backups=True,
        skip_final_backup=False,
        root_volume_configuration={
            "data_compression_type": "LZ4",
            # The security group decides who the clients are.
            "nfs_exports": {
                "client_configurations": [{"clients": "*", "options": ["rw", "crossmnt", "no_root_squash"]}]
            },
        },
        tags=scope.tags("data"),
        opts=scope.options(recovery, protect=spec.deletion_protection),
    )
    return {"server": volume.dns_name, "path": "/fsx", "options": _OPENZFS_OPTIONS}, [volume]
