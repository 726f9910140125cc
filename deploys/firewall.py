"""tpi's nftables table, from boot on. The node makes the rules itself, and its steward keeps them up to date."""

import json

from tpi.deploys.operations import deploy, put, unless
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node import PROTOCOL
from tpi.node.system import firewall

_UNIT = "/etc/systemd/system/tpi-firewall.service"
# nftables.service begins by removing every table.
_UNIT_TEXT = f"""\
[Unit]
Description=tpi's firewall
DefaultDependencies=no
ConditionPathExists={firewall.RULES}
Wants=network-pre.target
After=nftables.service
Before=network-pre.target sysinit.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={firewall.NFT} --file {firewall.RULES}

[Install]
WantedBy=sysinit.target
"""


def _load(settings: NodeSettings) -> None:
    command = f"{layout.COMMAND} {PROTOCOL} firewall"
    test = f"{command}-match"
    # A container that an earlier tpi made has no NET_ADMIN. Each job with private ports says so there.
    if settings.cluster.provider in ("local", "kubernetes"):
        test = f"! {firewall.NFT} list tables || {test}"
    unless(test, command, about="the firewall's rules are not loaded, or have been changed")


@deploy("Firewall")
def configure(settings: NodeSettings) -> None:
    put(_UNIT, _UNIT_TEXT)
    enable = "systemctl enable --quiet --no-reload tpi-firewall"
    unless("systemctl is-enabled tpi-firewall", enable, about="the firewall would not be loaded at boot")
    _load(settings)


@deploy("Who is admitted")
def admit_nodes(settings: NodeSettings) -> None:
    """Elsewhere a security group, a network policy or a network of the cluster's own keeps others out."""
    if settings.cluster.provider == "ssh":
        peers = {"node": settings.node.name, "nodes": {node.name: node.ip for node in settings.cluster.nodes}}
        put(firewall.PEERS, json.dumps(peers, indent=1, sort_keys=True) + "\n")
        _load(settings)
