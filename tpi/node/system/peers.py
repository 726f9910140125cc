"""What a node keeps on its own disk of the other nodes' addresses, where no DNS knows the names that tpi gave them.

The deploys write these files on the nodes that an update visits, and the node daemon on the others.
"""

import json
from pathlib import Path

from tpi.files import read_or_empty
from tpi.formats.accounts import Peers
from tpi.formats.descriptor import Descriptor
from tpi.node.system import firewall

MARK = "# tpi's node"  # Ends each of tpi's lines in /etc/hosts.
HOSTS = Path("/etc/tpi/hosts")
SSH_SETTINGS = Path("/etc/ssh/ssh_config.d/09-tpi-nodes.conf")

_ETC_HOSTS = Path("/etc/hosts")


def files(cluster: Descriptor, node: str) -> dict[Path, str]:
    """The text of each."""
    named = [each for each in cluster.nodes if each.ip]
    if not named:
        return {}
    found = {
        HOSTS: "".join(f"{each.ip} {each.name} {MARK}\n" for each in named),
        SSH_SETTINGS: "".join(
            f"Host {each.name}\n    HostName {each.ip}\n"
            f"    Port {each.hardware.get('ssh_port', 22)}\n    HostKeyAlias {each.name}\n"
            for each in named
        ),
    }
    if cluster.traits.borrowed_machines:  # No security group or network of the cluster's own keeps others out.
        peers: Peers = {"node": node, "nodes": {each.name: str(each.ip) for each in named}}
        found[firewall.PEERS] = json.dumps(peers, indent=1, sort_keys=True) + "\n"
    return found


def merge_hosts() -> None:
    """In place, since a container's /etc/hosts is a mount, and never empty, since running jobs look names up."""
    with _ETC_HOSTS.open("r+", errors="surrogateescape") as file:
        before = file.read()
        others = "".join(f"{line}\n" for line in before.splitlines() if MARK not in line)
        if (after := others + read_or_empty(HOSTS)) != before:
            file.seek(0)
            file.write(after)
            file.truncate()
