"""The resources of a `kubernetes` cluster."""

from collections.abc import Mapping
from typing import Any

import pulumi
import pulumi_kubernetes as kubernetes

from tpi.components.kubernetes.resources import ADMISSION, DOOR, NODE
from tpi.components.kubernetes.scope import Scope
from tpi.components.plugin.kind import plain
from tpi.components.resource import Machine, Resource
from tpi.node.providers.kubernetes.scaling import state_map
from tpi.providers.kubernetes import gpus, naming, pods
from tpi.spec.catalog import InstanceType
from tpi.spec.cluster import ClusterSpec


class Nodes:
    """Making one declares what the nodes share."""

    def __init__(self, cluster: str, spec: ClusterSpec, identity: Resource, parent: pulumi.Resource) -> None:
        assert spec.kubernetes
        self.cluster, self.spec, self.table, self.identity = cluster, spec, spec.kubernetes, identity
        self.names, self.workers = spec.node_names(cluster), set(spec.workers(cluster))
        self.owner = {"uuid": identity["uuid"], "site": identity["site"]}
        self.known = pulumi.Output.all(identity["uuid"], identity["installed"]).apply(plain)
        self.scope = scope = Scope(cluster, identity, self.table.site, parent)
        scope.labels[naming.CLUSTER] = cluster

        tried = [self._pod(name).apply(pods.Pod.template) for name in dict.fromkeys([self.names[0], self.names[-1]])]
        inputs = {**self.owner, "names": self._all_names(), "pods": tried}
        scope.after = [Resource(ADMISSION, cluster, inputs, parent=parent)]
        core, shared = kubernetes.core.v1, naming.shared(cluster)
        self.needed = [
            scope.claim(naming.state(cluster), self.table.storage_class, self.table.state_gb),
            scope.declare(core.ConfigMap, shared, data=identity["admin_keys"].apply(pods.scripts)),
            scope.declare(core.ConfigMap, state_map(cluster)),
            *self._account(),
            self._network_policy(),
        ]
        budget = {
            "selector": {"matchLabels": {naming.UUID: identity["uuid"]}},
            "maxUnavailable": self.table.max_unavailable,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        }
        scope.declare(kubernetes.policy.v1.PodDisruptionBudget, shared, spec=budget)

    def _all_names(self) -> dict[str, list[str]]:
        shared = [naming.shared(self.cluster)]
        return {
            "statefulset": self.names,
            "service": self.names + [naming.door(self.names[0])] * bool(self.table.expose),
            "persistentvolumeclaim": [naming.state(self.cluster)],
            "configmap": [*shared, state_map(self.cluster)],
            **dict.fromkeys(("serviceaccount", "role", "rolebinding", "networkpolicy", "poddisruptionbudget"), shared),
        }

    def _account(self) -> list[pulumi.Resource]:
        """The login node may scale its cluster's nodes, and say why it stopped. It cannot change a pod."""
        scope, name, rbac = self.scope, naming.shared(self.cluster), kubernetes.rbac.v1
        rules = [
            {"apiGroups": [group], "resources": [resource], "resourceNames": names, "verbs": ["patch"]}
            for group, resource, names in (
                ("apps", "statefulsets/scale", self.names),
                ("", "configmaps", [state_map(self.cluster)]),
            )
        ]
        account = scope.declare(kubernetes.core.v1.ServiceAccount, name, automount_service_account_token=False)
        role = scope.declare(rbac.Role, name, rules=rules)
        binding = scope.declare(
            rbac.RoleBinding,
            name,
            role,
            role_ref={"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
            subjects=[{"kind": "ServiceAccount", "name": name, "namespace": self.table.namespace}],
        )
        return [account, binding]

    def _network_policy(self) -> pulumi.Resource:
        """Only a cluster's own pods reach its pods. `kubectl exec` does not cross the pods' network."""
        ours = {"matchLabels": {naming.UUID: self.identity["uuid"]}}
        spec = {"podSelector": ours, "policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": ours}]}]}
        policy: pulumi.Resource = self.scope.declare(
            kubernetes.networking.v1.NetworkPolicy, naming.shared(self.cluster), spec=spec
        )
        return policy

    def _door(self, selector: Mapping[str, Any]) -> Resource:
        scope, table, name = self.scope, self.table, naming.door(self.names[0])
        port = {"name": "ssh", "port": 22} | ({"nodePort": table.node_port} if table.node_port else {})
        spec: dict[str, Any] = {"type": table.expose, "selector": selector, "ports": [port]}
        spec |= {"loadBalancerSourceRanges": table.ssh_from} if table.ssh_from else {}
        service = scope.declare(kubernetes.core.v1.Service, name, annotations=table.service_annotations, spec=spec)
        # From anywhere, since a pod sees its machine's address and not the client's.
        opening = {
            "podSelector": {"matchLabels": selector},
            "policyTypes": ["Ingress"],
            "ingress": [{"ports": [{"port": 22, "protocol": "TCP"}]}],
        }
        policy = scope.declare(
            kubernetes.networking.v1.NetworkPolicy, f"{naming.shared(self.cluster)}.ssh", spec=opening
        )
        inputs = {"site": self.identity["site"], "service": name, "given_address": table.address}
        inputs |= {"patience": table.patience, "settings": [table.expose, table.node_port, table.service_annotations]}
        after = [service, policy]
        return Resource(DOOR, self.cluster, inputs, parent=scope.parent, outputs=["address", "port"], depends_on=after)

    def _pod(self, name: str) -> pulumi.Output[pods.Pod]:
        instance_type = self.spec.instance_type if name in self.workers else None

        def pod(known: list[Any]) -> pods.Pod:
            uuid, software = known[0], known[1][name]
            table = pods.table_of(self.table.site, software)
            size = (self.table if instance_type else table).size(instance_type)
            login = name == self.names[0]
            return pods.Pod(
                self.cluster, uuid, name, login, instance_type, size, table, software["image"], software["claims"]
            )

        return self.known.apply(pod)

    def declare(self) -> list[Machine]:
        """The login node first."""
        return [self._machine(name) for name in self.names]

    def _machine(self, name: str) -> Machine:
        scope, pod, own = self.scope, self._pod(name), {naming.NODE: name}
        selector = {naming.UUID: self.identity["uuid"], **own}
        # One Service for all would name the pod, which is not called what the node is.
        headless = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
        service = scope.declare(kubernetes.core.v1.Service, name, labels=own, spec=headless)
        # With no `replicas`: Kubernetes begins with one, and from then on that is power, which no update changes.
        spec = {
            "serviceName": name,
            "selector": {"matchLabels": selector},
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "template": pod.apply(pods.Pod.template),
        }
        patience = {naming.PATIENCE: str(self.table.patience)}
        kind = kubernetes.apps.v1.StatefulSet
        made = scope.declare(kind, name, service, *self.needed, labels=own, annotations=patience, spec=spec)
        inputs = {
            **self.owner,
            "name": name,
            "set": made.metadata.uid,
            "image": pod.apply(lambda it: it.image),
            "settings": pod.apply(pods.Pod.settings),
        }
        booted = Resource(NODE, name, inputs, parent=scope.parent, outputs=["host_key", "instance", "booted"])

        node = {"name": name, "worker": name in self.workers, "address": name, "port": 22}
        node["host_key"] = booted["host_key"]
        if name == self.names[0] and self.table.expose:
            door = self._door(selector)
            node |= {"address": door["address"], "port": door["port"]}
        if name not in self.workers:
            return Machine(node, booted)
        shape = InstanceType.parse(self.spec.instance_type)
        cpus, memory_mb = self.table.size_for_jobs(self.spec.instance_type)
        node |= {"cpus": cpus, "memory_mb": memory_mb, "gpus": shape.gpus, "gpu_model": shape.gpu_model}
        node["hardware"] = {"gpu_vendor": gpus.vendor(shape), "interface": "eth0"}
        rdma = self.table.rdma
        return Machine(node, booted, {"fabric": {"given": True, "variables": rdma.variables}} if rdma else {})
