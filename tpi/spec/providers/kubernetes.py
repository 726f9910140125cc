"""The keys of the `kubernetes` provider. docs/kubernetes.md describes each."""

import math
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tpi.errors import TpiError
from tpi.formats import storage_descriptor
from tpi.formats.providers import Site
from tpi.formats.storage_descriptor import Storage
from tpi.spec.addresses import Address, Cidr, FabricVariables, Port
from tpi.spec.catalog import InstanceType
from tpi.spec.cluster_keys import ClusterKeys
from tpi.spec.job_parts import Value
from tpi.spec.providers.base import ClusterTable, GroupTable, OpenSsh, StorageTable, require_size
from tpi.spec.reading import Model
from tpi.spec.storage_keys import StorageKeys
from tpi.spec.values import Count, Gibibytes, Mebibytes, Seconds, Text, listed, matching

ANY_PRODUCT = "any"
CPUS_PER_GPU, GIB_PER_GPU, GIB_PER_CPU = 8, 64, 2
MEMORY_FOR_JOBS = 0.9  # Of a pod's limit. The rest is for its daemons.

_PART = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_DOTTED = rf"{_PART}(\.{_PART})*"
_WORD = r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?"


def _not_ours(key: str) -> str:
    if key.startswith(("tpi.", "pulumi.com/")):
        raise ValueError("tpi sets this one.")
    return key


def _cores(value: object) -> float:
    match = re.fullmatch(r"(\d{1,6}(?:\.\d{1,3})?)|(\d{1,9})m", str(value).strip(), re.A)
    if not match or not (cores := float(match[1] or int(match[2]) / 1000)):
        raise ValueError("expected a number of cores, such as 96, 0.5 or 500m.")
    return cores


def _as_spelled(value: object) -> object:
    """Kubernetes's own words, in any case."""
    words = ("LoadBalancer", "NodePort", "Equal", "Exists", "NoSchedule", "PreferNoSchedule", "NoExecute")
    return next((word for word in words if word.lower() == str(value).strip().lower()), value)


Context = Annotated[Text, matching(r"[^\x00-\x1f\x7f]+", "the name of a context in your kubeconfig")]
Namespace = Annotated[Text, matching(_PART, "a namespace's name, in lower case")]
_Name = Annotated[Text, matching(_DOTTED, "the name of an object in Kubernetes, in lower case")]
_Resource = Annotated[Text, matching(rf"{_DOTTED}/{_WORD}", "a resource's name, such as rdma/ib")]
_Key = Annotated[str, matching(rf"({_DOTTED}/)?{_WORD}", "a key such as example.com/pool")]
_OwnKey = Annotated[_Key, AfterValidator(_not_ours)]
_Label = Annotated[Value, matching(f"({_WORD})?", "a label's value: up to 63 letters, digits and . _ -")]
_Network = Annotated[Text, matching(rf"({_PART}/)?{_DOTTED}(@\w{{1,15}})?", "[NAMESPACE/]NAME[@INTERFACE]")]
_Cores = Annotated[float, BeforeValidator(_cores)]
_Memory = Annotated[Mebibytes, Field(ge=256)]


class Toleration(Model):
    key: _Key | None = None
    operator: Annotated[Literal["Equal", "Exists"], BeforeValidator(_as_spelled)] | None = None
    value: _Label | None = None
    effect: Annotated[Literal["NoSchedule", "PreferNoSchedule", "NoExecute"], BeforeValidator(_as_spelled)] | None = (
        None
    )
    seconds: Count | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _consistent(self) -> "Toleration":
        if self.value and (self.operator == "Exists" or not self.key):
            raise ValueError("a `value` goes with a `key`, and not with `operator: Exists`.")
        if not self.key and self.operator != "Exists":
            raise ValueError("needs a `key`, or `operator: Exists` to tolerate every taint.")
        if self.seconds is not None and self.effect != "NoExecute":
            raise ValueError("`seconds` needs `effect: NoExecute`.")
        return self


class Rdma(Model):
    resource: _Resource
    count: Count = Field(1, ge=1)
    networks: Annotated[list[_Network], BeforeValidator(listed)] = []
    raise_memlock: bool = True
    variables: FabricVariables = {}


class Pods(Model):
    """How large some pods are, and where they run."""

    cpus: _Cores | None = None
    memory: _Memory | None = None
    node_selector: dict[_Key, _Label] = {}
    tolerations: list[Toleration] = []


class KubernetesGroup(Pods, GroupTable):
    """The pods of a group's workers."""

    shm: Mebibytes | None = None
    disk_gb: Gibibytes | None = None
    gpu_product: Annotated[list[_Label], BeforeValidator(listed)] = []
    rdma: Rdma | None = None
    runtime_class: _Name | None = None

    def worker_size(self, instance_type: str) -> tuple[float, int]:
        """The cores and MiB of a pod."""
        kind = InstanceType.parse(instance_type)
        cpus, gib = (CPUS_PER_GPU, GIB_PER_GPU) if kind.gpus else (1, GIB_PER_CPU)
        return self.cpus or cpus * kind.count, self.memory or gib * kind.count << 10

    def size_for_jobs(self, instance_type: str) -> tuple[int, int]:
        cpus, memory_mb = self.worker_size(instance_type)
        return math.ceil(cpus), int(memory_mb * MEMORY_FOR_JOBS)

    def of_workers(self) -> dict[str, object]:
        """Those of these keys that take a new pod to change, apart from its size."""
        names = KubernetesGroup.model_fields.keys() - {"cpus", "memory", "rdma"}
        values = self.model_dump(include=names, exclude_defaults=True)
        return values | ({"rdma": self.rdma.model_dump(exclude={"variables"})} if self.rdma else {})


class _InNamespace(Model):
    context: Context
    namespace: Namespace
    storage_class: _Name | None = None

    @property
    def site(self) -> Site:
        return {"context": self.context, "namespace": self.namespace}


class KubernetesCluster(KubernetesGroup, _InNamespace, ClusterTable):
    PROVIDER = "kubernetes"
    GROUP = KubernetesGroup
    EXAMPLE = "`kubernetes: {context: CONTEXT, namespace: NAMESPACE}`, or --context and --namespace"

    state_gb: Gibibytes = 100
    limit_cpus: bool = False
    fuse_resource: _Resource | None = None
    jumphost: Pods = Pods.model_construct()
    priority_class: _Name | None = None
    pull_secrets: Annotated[list[_Name], BeforeValidator(listed)] = []
    labels: dict[_OwnKey, _Label] = {}
    annotations: dict[_OwnKey, Value] = {}
    max_unavailable: Count = Field(0, ge=0)
    patience: Annotated[Seconds, Field(ge=1)] = 30
    expose: Annotated[Literal["LoadBalancer", "NodePort"], BeforeValidator(_as_spelled)] | None = None
    ssh_from: Annotated[list[Cidr], BeforeValidator(listed)] = []
    address: Address | None = None
    node_port: Port | None = None
    service_annotations: dict[_OwnKey, Value] = {}

    @model_validator(mode="after")
    def _way_in(self) -> "KubernetesCluster":
        needs = {"ssh_from": "LoadBalancer", "node_port": "NodePort", "address": None, "service_annotations": None}
        for key, kind in needs.items():
            if getattr(self, key) and kind and self.expose != kind:
                raise ValueError(f"`{key}` needs `expose: {kind}`.")
            if getattr(self, key) and not self.expose:
                raise ValueError(f"`{key}` needs `expose: LoadBalancer` or NodePort.")
        if self.expose == "LoadBalancer" and not self.ssh_from:
            raise ValueError("`expose: LoadBalancer` needs `ssh_from`: the addresses that may reach SSH.")
        if self.expose == "NodePort" and not self.address:
            raise ValueError("`expose: NodePort` needs `address`: where people reach a machine of Kubernetes.")
        return self

    def check(self, keys: ClusterKeys) -> None:
        if keys.driver:
            raise ValueError("driver: on `kubernetes` it is the machine's, which a pod cannot change. Remove this key.")
        if not keys.image or keys.image.startswith("ami-"):
            raise ValueError("image: `kubernetes` needs the name that `tpi image build NAME --push` prints.")

    @property
    def location(self) -> Site:
        return self.site

    @property
    def ssh_sources(self) -> list[str]:
        return self.ssh_from

    @property
    def open_ssh(self) -> OpenSsh | None:
        if self.expose != "NodePort":
            return None
        return OpenSsh(
            "whoever can reach a machine of Kubernetes",
            "a NodePort lets in whoever can reach a machine. Use `expose: LoadBalancer`.",
        )

    def require_mountable(self, storage: Storage) -> None:
        if storage.type == "object" and not self.fuse_resource:
            raise TpiError(
                f"storage: '{storage.id}' is a bucket, which is mounted through /dev/fuse. A pod that is not "
                "privileged gets that from a device plugin: name its resource in `kubernetes.fuse_resource`."
            )

    def jumphost_size(self) -> tuple[float, int]:
        """The cores and MiB of its pod."""
        return self.jumphost.cpus or 2, self.jumphost.memory or 8 << 10

    def of_pods(self) -> dict[str, object]:
        """What takes new pods to change: in every group, or for the keys that a group has, in the first."""
        names = {"fuse_resource", "jumphost", "priority_class", "pull_secrets", "labels", "annotations", "limit_cpus"}
        return self.model_dump(include=names, exclude_defaults=True) | self.of_workers()


class KubernetesClusterDefaults(KubernetesCluster):
    # In tpi.yaml, where the command may yet add what is missing.

    context: Context = ""
    namespace: Namespace = ""


class KubernetesStorage(_InNamespace, StorageTable):
    KEY = "kubernetes"

    claim: _Name | None = None  # One that exists.

    @model_validator(mode="after")
    def _new_or_existing(self) -> "KubernetesStorage":
        if self.claim and self.storage_class:
            raise ValueError("an existing `claim` has its class already. Remove `storage_class`.")
        return self

    @classmethod
    def check_presence(cls, keys: StorageKeys, given: list[str]) -> None:
        if (cls.KEY in given) != (keys.provider == "kubernetes" and keys.type == "shared"):
            raise ValueError(
                "`kubernetes: {context: CONTEXT, namespace: NAMESPACE}` goes with `provider: kubernetes` and "
                "`type: shared`, and they with it."
            )
        if keys.provider == "kubernetes" and keys.type == "object" and not keys.s3:
            raise ValueError("a bucket for `kubernetes` is on an S3 server: `s3: {endpoint: URL}`, or --endpoint.")

    def check(self, keys: StorageKeys) -> None:
        if not self.claim:
            require_size(keys)

    def backing(self, keys: StorageKeys) -> str:
        return storage_descriptor.CLAIM

    def location(self, keys: StorageKeys, storage: str) -> Site:
        site = self.site | {"claim": self.claim or f"tpi.{storage}"}
        if self.storage_class:
            site["storage_class"] = self.storage_class
        if self.claim:
            site["existing"] = True
        return site
