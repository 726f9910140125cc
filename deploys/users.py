"""Accounts and SSH."""

import json

from tpi.deploys.claim import HOSTS_MARK
from tpi.deploys.operations import deploy, on_change, put, unless
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node import PROTOCOL
from tpi.node.system import accounts, missed_updates
from tpi.spec.names import ADMIN_USER, OPERATOR_USER, uid_of

_KNOWN_HOSTS = layout.CLUSTER / "known_hosts"
_HOSTS = "/etc/tpi/hosts"
_ADMIT = "/etc/tpi/admit"
_RELOAD_SSHD = "mkdir -p /run/sshd && sshd -t && systemctl try-reload-or-restart ssh"

# Keys count only from root's files, so that the stack file is the whole list of who can get in.
_LISTED_KEYS = f"    AuthorizedKeysFile {layout.AUTHORIZED_KEYS}/%u\n"
_ADMITTED_KEYS = f"""\
    AuthorizedKeysFile none
    AuthorizedKeysCommand {_ADMIT} %u
    AuthorizedKeysCommandUser root
"""
_RULES = """\
    AuthenticationMethods publickey
    MaxAuthTries 12
    MaxSessions 200
    ClientAliveInterval 60
"""


def _sshd(is_login: bool) -> str:
    return f"""\
MaxStartups 200:30:400
Match User {ADMIN_USER},{OPERATOR_USER}
{_LISTED_KEYS}{_RULES}\
Match Group {layout.USERS_GROUP}
{_LISTED_KEYS if is_login else _ADMITTED_KEYS}{_RULES}"""


def _admit(node: str) -> str:
    """A node cannot know that it was away, so it asks the state volume at each login."""
    return f"""\
#!/bin/sh
# Prints a user's keys for sshd, unless this node has missed an update, or cannot tell.
if [ -d {layout.CLUSTER} ] && [ ! -e {missed_updates.note(node)} ]; then exec /bin/cat "{layout.AUTHORIZED_KEYS}/$1"; fi
"""


def _ssh_client(cluster: str) -> str:
    return f"""\
Host {cluster}-*
    GlobalKnownHostsFile /etc/ssh/ssh_known_hosts {_KNOWN_HOSTS}
    IdentityFile ~/.ssh/id_tpi
"""


@deploy("Users")
def configure(settings: NodeSettings) -> None:
    cluster = settings.cluster
    operator = {"uid": uid_of(OPERATOR_USER), "keys": cluster.admins, "sudo": True}
    wanted = {
        "login": settings.is_login,
        "admin": {"name": ADMIN_USER, "keys": cluster.admins},
        "users": {OPERATOR_USER: operator, **cluster.users},
    }
    put(accounts.WANTED, json.dumps(wanted, indent=1, sort_keys=True) + "\n")
    watched = [accounts.WANTED, layout.RUNTIMES / "current/tpi/node/system/accounts.py"]
    command = f"{layout.COMMAND} {PROTOCOL}"
    match = f"{command} accounts-match"
    on_change("accounts", watched, f"{command} accounts", match, explain=match)
    put("/etc/ssh/ssh_config.d/10-tpi.conf", _ssh_client(cluster.id))
    if not settings.is_login:
        put(_ADMIT, _admit(settings.node.name), "755")
    put(layout.SSHD_FILE, _sshd(settings.is_login))
    on_change("sshd", [layout.SSHD_FILE], _RELOAD_SSHD, about="sshd has not been reloaded since its settings changed")


@deploy("Names and host keys")
def publish(settings: NodeSettings) -> None:
    if named := [node for node in settings.cluster.nodes if node.ip]:  # No DNS knows the names that tpi gave these.
        ports = (
            f"Host {node.name}\n    HostName {node.ip}\n"
            f"    Port {node.hardware['ssh_port']}\n    HostKeyAlias {node.name}\n"
            for node in named
        )
        put("/etc/ssh/ssh_config.d/09-tpi-nodes.conf", "".join(ports))
        put(_HOSTS, "".join(f"{node.ip} {node.name} {HOSTS_MARK}\n" for node in named))
        merge = f'others=$(grep -vF "{HOSTS_MARK}" /etc/hosts); printf "%s\\n" "$others" | cat - {_HOSTS} > /etc/hosts'
        unless(
            f'grep -F "{HOSTS_MARK}" /etc/hosts | cmp - {_HOSTS}',
            merge,
            about="the nodes' lines in /etc/hosts were changed",
        )
    if settings.is_login:
        put(_KNOWN_HOSTS, "".join(f"{node.name} {node.host_key}\n" for node in settings.cluster.nodes))


@deploy("Release")
def release(settings: NodeSettings) -> None:
    """Let people back into a node that has caught up."""
    unless(
        f"[ ! -e {layout.HOLD} ]", f"rm {layout.HOLD} && {_RELOAD_SSHD}", about="it is on hold, and admits only admins"
    )
