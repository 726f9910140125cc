"""Finding an `ssh` cluster by its login node's claim, and a volume by its mark."""

import os
import re

from tpi.deploys import claim
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor
from tpi.formats.storage_descriptor import Storage
from tpi.providers.discovery import Found, Label
from tpi.providers.ssh import inventory
from tpi.providers.ssh.exports import Export
from tpi.providers.ssh.inventory import ABANDON
from tpi.remote import ssh_hosts
from tpi.spec.cluster import ClusterSpec
from tpi.spec.storage import StorageSpec

_UNKNOWN = "finding"  # Stands for the UUID until that is known.


def _read_on_login(stack: str, spec: ClusterSpec, path: object) -> str:
    login = inventory.listed_hosts(stack, spec)[0]
    login["host_key"] = inventory.trusted_host_key(login["address"], login["port"], login.get("host_key"))
    return inventory.run({"cluster": stack, "uuid": _UNKNOWN}, [login], f"[ ! -e {path} ] || cat {path}", claimed=False)


def _export(stack: str, spec: StorageSpec) -> Export:
    site = spec.location(stack)
    site["host_key"] = inventory.trusted_host_key(site["host"], site["port"], site.get("host_key"))
    return Export(Storage(stack, _UNKNOWN, spec.provider, spec.type, spec.backing, site))


def labels(stack: str, spec: ClusterSpec | StorageSpec) -> list[Label]:
    if isinstance(spec, ClusterSpec):
        uuid, _, its_id = _read_on_login(stack, spec, claim.CLAIM).strip().partition(" ")
        return [Label(uuid)] if its_id == stack else []
    export = _export(stack, spec)
    marks = ssh_hosts.run(export.route(), f"grep -lsFx -- {export.site['path']} /etc/exports.d/tpi-*.folder || true")
    return [Label(uuid) for uuid in re.findall(r"tpi-([0-9a-f-]{36})\.folder", marks)]


def examine(stack: str, spec: ClusterSpec | StorageSpec, uuid: str) -> Found:
    if isinstance(spec, StorageSpec):
        return Found(uuid, {"host_key": _export(stack, spec).site["host_key"]})
    found = Found(uuid, running=dict.fromkeys(spec.node_names(stack), True))
    found.add_descriptor(_read_on_login(stack, spec, layout.DESCRIPTOR))
    if not found.descriptor:  # Its create was cut off.
        return found
    listed, abandoned = inventory.endpoints(stack, spec), os.environ.get(ABANDON, "").split(",")
    nodes = [n for n in Descriptor.from_json(found.descriptor).nodes if n.name in listed or n.address not in abandoned]
    found.running = {node.name: True for node in nodes}
    for node in nodes[1:]:
        name, address = node.name, node.address
        if name not in listed:
            found.differences.append(f"ssh.hosts: {name} is {address}. If that is down, set {ABANDON}={address}.")
        elif (listed[name].host, listed[name].port) != (address, node.port):
            found.differences.append(f"ssh.hosts: {name} is {address}, on port {node.port}.")
    return found
