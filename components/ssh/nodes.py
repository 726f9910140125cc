"""The resources of an `ssh` cluster."""

import ipaddress
from typing import Any

import pulumi

from tpi.components.resource import Machine, Resource
from tpi.components.ssh.inventory import ALONE
from tpi.components.ssh.resources import INVENTORY, MACHINE, STATE_EXPORT
from tpi.providers.ssh.inventory import endpoints, listed_hosts
from tpi.spec import names
from tpi.spec.cluster import ClusterSpec
from tpi.spec.providers.ssh import SshCluster

_HARDWARE = ("system", "ssh_port", "gpu_vendor", "gpu_name", "nvswitch", "rdma")


def declare(cluster: str, spec: ClusterSpec, identity: Resource, parent: pulumi.Resource) -> list[Machine]:
    """The login node first."""
    assert spec.ssh
    hosts, workers, owner = (
        endpoints(cluster, spec),
        spec.workers(cluster),
        {"cluster": cluster, "uuid": identity["uuid"]},
    )
    uids = {user: account["uid"] for user, account in spec.accounts().items()}
    uids[names.OPERATOR_USER] = names.uid_of(names.OPERATOR_USER)
    inputs = {**owner, "hosts": listed_hosts(cluster, spec), "instance_type": spec.instance_type, "uids": uids}
    inventory = Resource(INVENTORY, cluster, inputs, parent=parent, outputs=["machines"])

    def found(name: str, key: str) -> pulumi.Output[Any]:
        return inventory["machines"].apply(lambda machines: machines[name].get(key))

    def step(name: str) -> dict[str, Any]:
        return {key: found(name, key) for key in ("name", "address", "port", "user", "host_key")}

    def machine(name: str, path: list[dict[str, Any]], after: list[Resource], options: dict[str, Any]) -> Machine:
        assert spec.ssh
        # Named after its host, so that another machine under the same node's name is another resource.
        inputs = {**owner, "path": path, "first_admins": identity["admin_keys"]}
        label = f"{cluster}/{hosts[name]}".replace("::", ":0:")
        resource = Resource(MACHINE, label, inputs, parent=parent, outputs=["instance"], depends_on=after)
        keys = (
            "address",
            "port",
            "host_key",
            "hostname",
            "ip",
            *["cpus", "memory_mb", "gpus", "gpu_model"] * (name in workers),
        )
        node = {"name": name, "worker": name in workers, **{key: found(name, key) for key in keys}}
        node["hardware"] = inventory["machines"].apply(lambda machines: _hardware(machines[name]))
        return Machine(node, resource, options | {"fabric": _fabric(spec.ssh, name, workers)})

    first, *others = hosts
    login = machine(first, [step(first)], [], {})
    if not others:
        return [login]
    inputs = {**owner, "path": [step(first)], "clients": [found(name, "ip") for name in others]}
    export = Resource(STATE_EXPORT, cluster, inputs, parent=parent, depends_on=[login.resource])
    options = {"state_server": found(first, "ip")}
    return [login, *(machine(name, [step(first), step(name)], [export], options) for name in others)]


def _hardware(record: dict[str, Any]) -> dict[str, Any]:
    interface = record["interfaces"].get(record["ip"]) if record["ip"] != ALONE else None
    return {key: record.get(key) for key in _HARDWARE} | {"interface": interface}


def _fabric(ssh: SshCluster, node: str, workers: list[str]) -> dict[str, Any]:
    if node not in workers:
        return {}
    fabric, address = ssh.fabric, None
    if fabric.ipoib:
        network = ipaddress.IPv4Network(fabric.ipoib)
        address = f"{network[int(node.rpartition('-')[2]) + 1]}/{network.prefixlen}"
    options = {
        "soft_roce": fabric.soft_roce,
        "ipoib_address": address,
        "subnet_manager": fabric.subnet_manager and node in workers[:2],  # The second stands by.
        "variables": fabric.variables,
    }
    return {key: value for key, value in options.items() if value}
