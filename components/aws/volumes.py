"""The resources of a shared volume on AWS."""

import pulumi
import pulumi_aws as aws
from pulumi import Output

from tpi.components.aws.scope import Scope
from tpi.components.base import Declared, GivenNetwork, StorageContext
from tpi.components.settings import Settings
from tpi.deploys.mount_units import EFS_OPTIONS
from tpi.errors import BadInput
from tpi.providers.aws.leftovers import MOUNT_TARGET
from tpi.spec.providers.aws import AwsStorage
from tpi.spec.storage import StorageSpec

_OPENZFS_OPTIONS = "nfsvers=4.1,nconnect=16,rsize=1048576,wsize=1048576,timeo=600"
BACKUP_DAYS = 7


def table_of(spec: StorageSpec) -> AwsStorage:
    assert spec.aws
    return spec.aws


def declare(context: StorageContext) -> Declared:
    """An EFS or an FSx for OpenZFS, and the security group that clusters are let into."""
    assert context.network
    scope, settings, network = Scope(context), context.settings, context.network
    group = scope.security_group("nfs", network.descriptor.apply(lambda known: known["vpc"]))
    if table_of(settings.layout).filesystem == "efs":
        declared = _efs(scope, settings.layout, network, group)
    else:
        declared = _openzfs(scope, settings, network, group)
    return Declared(declared.ready, {**declared.values, "security_group": group.id})


def check_network(layout: StorageSpec, network: GivenNetwork) -> None:
    if table_of(layout).filesystem == "efs" and network.zone_names is None:
        raise BadInput(
            "network: EFS has a mount target in each zone, so the zones' names cannot be an Output. Pass a Network "
            "whose `subnets` is a dict, or a descriptor that is a dict. The ids in either may be Outputs."
        )


def _private_subnet(network: GivenNetwork, zone: str) -> Output[str]:
    return network.descriptor.apply(lambda known: known["zones"][zone]["private"])


def _efs(scope: Scope, layout: StorageSpec, network: GivenNetwork, group: aws.ec2.SecurityGroup) -> Declared:
    volume = scope.efs("data", layout.deletion_protection)
    recovery = scope.recovery([MOUNT_TARGET], volume, group)
    ready: list[pulumi.Resource] = [
        aws.efs.MountTarget(
            f"{scope.name}-{zone}",
            file_system_id=volume.id,
            subnet_id=_private_subnet(network, zone),
            security_groups=[group.id],
            opts=scope.options(recovery),
        )
        for zone in network.zone_names or ()
    ]
    if table_of(layout).backups:
        ready.append(
            aws.efs.BackupPolicy(
                scope.name, file_system_id=volume.id, backup_policy={"status": "ENABLED"}, opts=scope.options()
            )
        )
    return Declared(ready, {"server": volume.dns_name, "path": "/", "options": EFS_OPTIONS})


def _openzfs(
    scope: Scope, settings: Settings[StorageSpec], network: GivenNetwork, group: aws.ec2.SecurityGroup
) -> Declared:
    recovery = scope.recovery(["aws:fsx/openZfsFileSystem:OpenZfsFileSystem"], group)
    zone = settings.get(lambda spec: str(table_of(spec).zone))
    volume = aws.fsx.OpenZfsFileSystem(
        f"{scope.name}-data",
        deployment_type="SINGLE_AZ_2",
        storage_capacity=settings.get(lambda spec: spec.size_gb or 0),
        throughput_capacity=settings.get(lambda spec: table_of(spec).throughput),
        subnet_ids=[Output.all(network.descriptor, zone).apply(lambda both: both[0]["zones"][both[1]]["private"])],
        security_group_ids=[group.id],
        automatic_backup_retention_days=BACKUP_DAYS if table_of(settings.layout).backups else 0,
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
        opts=scope.options(recovery, protect=settings.layout.deletion_protection or None),
    )
    return Declared([volume], {"server": volume.dns_name, "path": "/fsx", "options": _OPENZFS_OPTIONS})
