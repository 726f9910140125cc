"""A node's pod."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass

from tpi.deploys import claim, revision
from tpi.deploys.providers.kubernetes_units import PARKED_WITHIN
from tpi.formats import layout
from tpi.formats.providers import Site
from tpi.formats.resource_types import MountedClaim, Software
from tpi.node.providers.kubernetes import pod
from tpi.node.providers.kubernetes.scaling import state_map
from tpi.providers.kubernetes import gpus, naming
from tpi.providers.kubernetes.image import MARK
from tpi.providers.kubernetes.pod_errors import NOT_OURS
from tpi.providers.node_image import START_SYSTEMD
from tpi.remote.kubectl import CONTAINER, Object
from tpi.spec import systems
from tpi.spec.catalog import InstanceType
from tpi.spec.cluster import NodeGroup
from tpi.spec.providers.kubernetes import KubernetesCluster, KubernetesGroup, Pods

SHUT_DOWN_WITHIN = PARKED_WITHIN + 130

# docs/kubernetes.md says what each is for.
CAPABILITIES = """
    AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID IPC_LOCK KILL NET_ADMIN NET_BIND_SERVICE SETFCAP SETGID SETPCAP
    SETUID SYS_ADMIN SYS_CHROOT SYS_PTRACE
"""
_IS_OURS = f"[ -e {MARK} ] || {{ echo '{NOT_OURS}'; exit 1; }}"
_HAS_BOOTED = "systemctl is-active --quiet ssh && systemctl is-active --quiet systemd-user-sessions"
# Left to mount its own /run, systemd would hide the driver's sockets. And on cgroup v2 the kubelet has the kernel kill
# the whole pod when one process takes too much memory.
_BEFORE_SYSTEMD = """
mount --rbind /run /run
if [ -e /sys/fs/cgroup/memory.oom.group ]; then
  mount -o remount,bind,rw /sys/fs/cgroup
  echo 0 > /sys/fs/cgroup/memory.oom.group || true
fi"""
_NETWORKS = "k8s.v1.cni.cncf.io/networks"


def scripts(admins: list[str]) -> dict[str, str]:
    """The files with which a pod boots."""
    return {
        pod.SCRIPT.name: revision.runtime()["tpi/node/providers/kubernetes/pod.py"],
        "admins.sh": claim.admin_account(admins),
        "hold.sh": f"printf '{layout.HOLD_TEXT}' > {layout.HOLD}\n",
        "init.sh": _BEFORE_SYSTEMD + START_SYSTEMD,
    }


def _placement(where: Pods, table: KubernetesCluster) -> Object:
    tolerations = [
        {
            "key": each.key,
            "operator": each.operator or ("Exists" if each.value is None else "Equal"),
            "value": each.value,
            "effect": each.effect,
            "tolerationSeconds": each.seconds,
        }
        for each in where.tolerations
    ]
    return {
        "nodeSelector": where.node_selector,
        "tolerations": [{key: value for key, value in each.items() if value is not None} for each in tolerations],
        "priorityClassName": table.priority_class,
        "imagePullSecrets": [{"name": name} for name in table.pull_secrets],
    }


def _without_empty(table: Object) -> Object:
    return {key: value for key, value in table.items() if value not in (None, [], {})}


def keys_of(group: NodeGroup) -> KubernetesGroup:
    """What the file says of the pods of a `kubernetes` cluster's group."""
    assert isinstance(group.table, KubernetesGroup)
    return group.table


def of_every_group(keys: Mapping[str, object]) -> dict[str, object]:
    """The settings of a cluster's pods, without those that are only the first group's."""
    return {key: value for key, value in keys.items() if key not in KubernetesGroup.model_fields}


def table_of(site: Site, software: Software, group: Mapping[str, object] | None = None) -> KubernetesCluster:
    """The settings that a node has now, which are the stack's earlier ones while it is busy.

    `group` has the `of_workers` of a node that is not in the first group, which take the place of that one's.
    """
    keys = software["pod"]
    if group is not None:
        keys = of_every_group(keys) | dict(group)
    return KubernetesCluster.model_validate({**site, **keys})


@dataclass(frozen=True)
class Pod:
    """All that decides a node's pod."""

    cluster: str
    uuid: str
    node: str
    login: bool
    instance_type: str | None  # None for a jumphost.
    size: tuple[float, int]
    table: KubernetesCluster
    image: str
    claims: list[MountedClaim]
    group: str | None = None  # Unless it is the first.

    def labels(self) -> dict[str, str]:
        return {naming.UUID: self.uuid, naming.NODE: self.node}

    @property
    def _gpus(self) -> InstanceType | None:
        kind = InstanceType.parse(self.instance_type) if self.instance_type else None
        return kind if kind and kind.gpus else None

    def settings(self) -> str:
        """Differs when the pod has to be replaced. A later tpi's changes to the template wait for the next pod."""
        others = (
            ("jumphost",)
            if self.instance_type
            else ("shm", "disk_gb", "gpu_product", "rdma", "node_selector", "tolerations")
        )
        own = {key: value for key, value in self.table.of_pods().items() if key not in others}
        text = json.dumps(
            [own, self.instance_type, list(map(float, self.size)), self.image, self.claims], sort_keys=True
        )
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def template(self) -> Object:
        table, worker = self.table, bool(self.instance_type)
        networks = table.rdma.networks if worker and table.rdma else []
        annotations = {**table.annotations, naming.SETTINGS: self.settings()}
        volumes = self._volumes()
        spec = {
            **_placement(table if worker else table.jumphost, table),
            "runtimeClassName": table.runtime_class if worker else None,
            "serviceAccountName": naming.shared(self.cluster) if self.login else None,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": SHUT_DOWN_WITHIN,
            "containers": [self._container() | {"volumeMounts": [mount for mount, _ in volumes]}],
            "volumes": [{"name": mount["name"], **source} for mount, source in volumes],
        }
        if kind := self._gpus:
            taint = gpus.toleration(gpus.vendor(kind))
            spec |= {"affinity": gpus.affinity(kind, table.gpu_product), "tolerations": [*spec["tolerations"], taint]}
        group = {naming.GROUP: self.group} if self.group else {}
        metadata = {
            "labels": {**table.labels, **self.labels(), naming.CLUSTER: self.cluster, **group},
            "annotations": annotations | ({_NETWORKS: ",".join(networks)} if networks else {}),
        }
        return {"metadata": metadata, "spec": _without_empty(spec)}

    def _container(self) -> Object:
        (cpus, memory_mb), kind = self.size, self._gpus
        rdma = self.table.rdma if self.instance_type else None
        limits = {"memory": mebibytes(memory_mb)}
        requests = {"cpu": f"{round(cpus * 1000)}m"}
        variables = {"TPI_POD_NODE": self.node, "TPI_POD_IMAGE": self.image}
        capabilities = CAPABILITIES.split()
        if kind:
            limits[gpus.RESOURCES[gpus.vendor(kind)]] = str(kind.gpus)
            variables["NVIDIA_DRIVER_CAPABILITIES"] = "compute,utility,video"
        else:  # With a CUDA image, NVIDIA's runtime would give a pod that asked for no GPU all of the machine's.
            variables["NVIDIA_VISIBLE_DEVICES"] = "void"
        if rdma:
            limits[rdma.resource] = str(rdma.count)
            if rdma.raise_memlock:
                capabilities.append("SYS_RESOURCE")
        if self.table.fuse_resource:
            limits[self.table.fuse_resource] = "1"
        if self.table.limit_cpus:  # By default there is none: it would throttle a job on a machine with cores to spare.
            limits |= requests
        if self.table.disk_gb and self.instance_type:
            requests["ephemeral-storage"] = f"{self.table.disk_gb}Gi"
        address = {"name": "TPI_POD_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
        return {
            "name": CONTAINER,
            "image": self.image,
            "imagePullPolicy": "IfNotPresent",
            "command": ["sh", "-c", f"{_IS_OURS}; exec /usr/bin/python3 -I -S {pod.SCRIPT} boot"],
            "env": [*({"name": name, "value": value} for name, value in variables.items()), address],
            "resources": {"requests": requests | limits, "limits": limits},
            "securityContext": {
                "privileged": False,
                "runAsUser": 0,
                "capabilities": {
                    "drop": ["ALL"],
                    "add": capabilities,
                },
                "appArmorProfile": {"type": "Unconfined"},
                "seccompProfile": {"type": "Unconfined"},
            },
            "startupProbe": {
                "exec": {"command": ["sh", "-c", _HAS_BOOTED]},
                "periodSeconds": 1,
                "timeoutSeconds": 10,
                "failureThreshold": 900,
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }

    def _volumes(self) -> list[tuple[Object, Object]]:
        """Each one's mount, and its source."""
        shm = (self.table.shm if self.instance_type else None) or self.size[1] // 2
        maps = [{"configMap": {"name": name}} for name in (naming.shared(self.cluster), state_map(self.cluster))]
        volumes: list[tuple[str, object, Object]] = [
            ("state", layout.STATE, {"persistentVolumeClaim": {"claimName": naming.state(self.cluster)}}),
            ("given", pod.GIVEN, {"projected": {"defaultMode": 0o400, "sources": maps}}),
            ("shm", "/dev/shm", {"emptyDir": {"medium": "Memory", "sizeLimit": mebibytes(shm)}}),
        ]
        if self.login:
            sources = [{"serviceAccountToken": {"path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]
            volumes.append(("account", layout.POD_ACCOUNT, {"projected": {"defaultMode": 0o400, "sources": sources}}))
        for each in self.claims:
            source = {"claimName": each["claim"]} | ({"readOnly": True} if each["read_only"] else {})
            volumes.append((f"shared-{each['uuid']}", layout.HUB / each["uuid"], {"persistentVolumeClaim": source}))
        return [({"name": name, "mountPath": str(path)}, source) for name, path, source in volumes]


def mebibytes(size: int) -> str:
    return f"{size}Mi"


def probe(name: str, uuid: str, table: KubernetesCluster, image: str) -> Object:
    """A small pod that succeeds if the image can be pulled and is a node's, and that says which system it has."""
    small = {"cpu": "100m", "memory": "64Mi"}
    container = {
        "name": CONTAINER,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", f"{_IS_OURS}; ({systems.IDENTIFY}) > /dev/termination-log"],
        "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
        "resources": {"requests": small, "limits": small},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    where = table.jumphost if table.jumphost.node_selector or table.jumphost.tolerations else table
    spec: Object = _placement(where, table) | {"restartPolicy": "Never", "automountServiceAccountToken": False}
    spec["tolerations"] += map(gpus.toleration, gpus.RESOURCES)
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {**table.labels, naming.PROBE: uuid}, "annotations": table.annotations},
        "spec": _without_empty(spec | {"containers": [container]}),
    }
