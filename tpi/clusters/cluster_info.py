"""A cluster as `tpi cluster info --json` shows it, and the part of that which is only its settings.

`tpi.clusters.status` adds how it is doing.
"""

from typing import Required, TypedDict

from tpi import providers
from tpi.clusters.stack_info import StackInfo
from tpi.formats.descriptor import FIRST_GROUP, BackupSchedule, Budget, Descriptor, Group, Hardware, Node, Spending
from tpi.formats.status_verbs import NodeState
from tpi.formats.stopping import StopReason
from tpi.spec.cluster import ClusterSpec


class NodeInfo(TypedDict, total=False):
    name: Required[str]
    status: Required[str]
    # The fields of the descriptor's Node, once the cluster is up:
    address: str
    port: int
    host_key: str
    worker: bool
    cpus: int
    memory_mb: int
    gpus: int
    gpu_model: str | None
    group: str | None
    hostname: str | None
    ip: str | None
    hardware: Hardware
    slurm: NodeState  # Of a worker, if Slurm was asked.


class GroupInfo(TypedDict):
    name: str
    instance_type: str
    workers: int
    idle_stop: int | None
    price_per_node_hour: float | None


class MountInfo(TypedDict):
    id: str
    mount: str | None  # Its path, once the cluster is up.
    read_only: bool


class ClusterBackup(BackupSchedule, total=False):
    bucket: Required[str]
    # The keys of a BackupSummary, if the cluster answers:
    last: str | None
    running: bool
    error: str | None
    overdue: bool


class ClusterSettings(TypedDict):
    """What is deployed, or else what the stack file asks for. With neither, all is None or empty."""

    provider: str | None
    instance_type: str | None  # Of the first group, as is `idle_stop`.
    workers: int | None  # Of all groups.
    groups: list[GroupInfo]
    placeholder_gpus: bool
    price_per_hour: float | None
    idle_stop: int | None
    gpu_idle_limit: int | None
    budget: Budget | None
    archive: str | None
    backup: ClusterBackup | None
    users: list[str]
    storage: list[MountInfo]


class ClusterInfo(StackInfo, ClusterSettings):
    name: str
    uuid: str | None
    stops_at: str | None
    teardown_after: list[str]  # Jobs.
    stopped_itself: StopReason | None
    still_billing: list[str] | None  # What a teardown has left.
    deletion_protection: bool | None  # None, like `stack_file`, for someone who has only connected.
    nodes: list[NodeInfo]  # The login node first.
    stack_file: str | None


class ClusterWithJob(ClusterInfo):
    job: str  # The id of the job that `tpi cluster create --run` pushed.


def node_info(node: Node, status: str) -> NodeInfo:
    return {
        "name": node.name,
        "status": status,
        "address": node.address,
        "port": node.port,
        "host_key": node.host_key,
        "worker": node.worker,
        "cpus": node.cpus,
        "memory_mb": node.memory_mb,
        "gpus": node.gpus,
        "gpu_model": node.gpu_model,
        "group": node.group or FIRST_GROUP if node.worker else None,
        "hostname": node.hostname,
        "ip": node.ip,
        "hardware": node.hardware,
    }


def _backup(bucket: str, schedule: BackupSchedule) -> ClusterBackup:
    backup = ClusterBackup(bucket=bucket)
    if "every" in schedule:
        backup["every"] = schedule["every"]
    if "keep" in schedule:
        backup["keep"] = schedule["keep"]
    return backup


def _deployed_groups(cluster: Descriptor) -> list[GroupInfo]:
    counts = {group.name: len(group.workers) for group in cluster.node_groups}
    first = Group(instance_type=cluster.instance_type, idle_stop=cluster.spending.get("idle_stop"))
    return [
        GroupInfo(
            name=name,
            instance_type=of["instance_type"],
            workers=counts.get(name, 0),
            idle_stop=of.get("idle_stop"),
            price_per_node_hour=cluster.price_of(name),
        )
        for name, of in [(FIRST_GROUP, first), *sorted(cluster.groups.items())]
    ]


def deployed_settings(cluster: Descriptor) -> ClusterSettings:
    return {
        "provider": cluster.provider,
        "instance_type": cluster.instance_type,
        "workers": len(cluster.workers),
        "groups": _deployed_groups(cluster),
        "placeholder_gpus": cluster.placeholder_gpus,
        "price_per_hour": cluster.price_per_hour,
        "idle_stop": cluster.spending.get("idle_stop"),
        "gpu_idle_limit": cluster.spending.get("gpu_idle_limit"),
        "budget": cluster.spending.get("budget"),
        "archive": cluster.archive["id"] if cluster.archive else None,
        "backup": _backup(cluster.backup["id"], cluster.backup_schedule) if cluster.backup else None,
        "users": sorted(cluster.users),
        "storage": [MountInfo(id=m["id"], mount=m["path"], read_only=m["read_only"]) for m in cluster.mounts],
    }


def planned_settings(cluster_id: str, spec: ClusterSpec | None) -> ClusterSettings:
    """The settings of a cluster that is not up. `spec` is None if its stack file cannot be read."""
    spending: Spending = spec.spending() if spec else {}
    attached = spec.attachments() if spec else {}
    return {
        "provider": spec.provider if spec else None,
        "instance_type": spec.instance_type if spec else None,
        "workers": len(spec.workers(cluster_id)) if spec else None,
        "groups": [
            GroupInfo(
                name=group.name,
                instance_type=group.instance_type,
                workers=group.nodes,
                idle_stop=group.idle_stop,
                price_per_node_hour=providers.get(spec.provider).pricing.worker_price(spec, group, None),
            )
            for group in spec.node_groups()
        ]
        if spec
        else [],
        "placeholder_gpus": bool(spec and spec.traits.on_this_machine),
        "price_per_hour": providers.get(spec.provider).pricing.nodes_per_hour(spec) if spec else None,
        "idle_stop": spending.get("idle_stop"),
        "gpu_idle_limit": spending.get("gpu_idle_limit"),
        "budget": spending.get("budget"),
        "archive": spec.archive if spec else None,
        "backup": _backup(spec.backup, spec.backup_schedule()) if spec and spec.backup else None,
        "users": sorted(spec.users) if spec else [],
        "storage": [MountInfo(id=name, mount=None, read_only=read_only) for name, read_only in attached.items()],
    }
