"""Keeping an instance's own keys for root: everyone else reaches tpi's stand-in for the metadata service."""

from tpi.deploys import mount_units
from tpi.deploys.operations import deploy, on_change, put, service, unless
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node import PROTOCOL
from tpi.node.providers.aws.metadata import RULES, TABLE
from tpi.node.system.firewall import NFT

PORT = 169  # Only root can listen on it.

_GUARD = "/usr/local/lib/tpi/metadata-guard"
_UNITS = "/etc/systemd/system/tpi-metadata"


def rules(ipv4: str = "169.254.169.254", ipv6: str = "fd00:ec2::254") -> str:
    """They name root and no range, so they hold for subordinate UIDs. In a user namespace, root is not UID 0 here."""
    return f"""\
table {TABLE}
delete table {TABLE}
table {TABLE} {{
  chain stand-in {{
    type nat hook output priority -110
    ip daddr {ipv4} tcp dport 80 meta skuid != 0 redirect to :{PORT}
  }}
  chain local {{
    type filter hook output priority 0
    ip daddr {ipv4} meta skuid != 0 reject
    ip6 daddr {ipv6} meta skuid != 0 reject
  }}
  chain containers {{
    type filter hook forward priority 0
    ip daddr {ipv4} reject
    ip6 daddr {ipv6} reject
  }}
}}
"""


# Without the rules, the node admits only admins and takes no job.
_GUARD_SCRIPT = f"""\
#!/bin/sh
{NFT} --file {RULES} || {{ echo '{layout.HOLD_TEXT.strip()}' > {layout.HOLD}; exit 1; }}
"""
# Before sysinit.target, and so before sshd, cron and users' own services. nftables.service empties every table.
_GUARD_UNIT = f"""\
[Unit]
Description=tpi's guard of EC2's metadata service
DefaultDependencies=no
After=local-fs.target nftables.service
Before=sysinit.target
PartOf=nftables.service
ReloadPropagatedFrom=nftables.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart={_GUARD}
ExecReload={_GUARD}

[Install]
WantedBy=sysinit.target nftables.service
"""
_SOCKET_UNIT = f"[Socket]\nListenStream=127.0.0.1:{PORT}\n\n[Install]\nWantedBy=sockets.target\n"


def _service_unit(command: str) -> str:
    return f"""\
[Unit]
Description=tpi's stand-in for EC2's metadata service
Requires=tpi-metadata.socket
After=tpi-metadata.socket tpi-mount-{mount_units.STATE}.service network-online.target
Before=slurmd.service
StartLimitIntervalSec=0

[Service]
ExecStart={command}
Restart=always
RestartSec=1

[Install]
WantedBy=multi-user.target
"""


@deploy("Metadata service")
def configure(settings: NodeSettings) -> None:
    """Comes before the accounts. Running jobs are sent to the stand-in only once it can give them keys."""
    if not (options := settings.options.aws):
        return
    command, role = f"{layout.COMMAND} {PROTOCOL} metadata", f"{options['region']} {options['role']}"
    unless(f"[ -e {RULES} ]", f"{command} await {role}", about=f"{RULES} was removed")
    units = {
        f"{_UNITS}.socket": _SOCKET_UNIT,
        f"{_UNITS}.service": _service_unit(f"{command} serve {role}"),
        f"{_UNITS}-guard.service": _GUARD_UNIT,
    }
    for path, text in units.items():
        put(path, text)
    put(_GUARD, _GUARD_SCRIPT, "755")
    put(RULES, rules())
    on_change("metadata-units", list(units), f"systemctl enable --quiet {' '.join(units)}")
    service("tpi-metadata", [f"{_UNITS}.service", layout.RUNTIMES / "current/version"])
    load, is_loaded = "systemctl restart tpi-metadata-guard", f"nft list table {TABLE}"
    on_change("metadata-guard", [RULES, _GUARD], load, is_loaded, about="users can get the instance's own keys to AWS")
