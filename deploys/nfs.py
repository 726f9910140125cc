"""Shell for serving a folder over NFS."""

import shlex
from collections.abc import Sequence

from tpi.deploys import apt, packages
from tpi.formats import layout
from tpi.node import PROTOCOL
from tpi.node.system import firewall

REVISION = 1  # Of how a folder is served. With a higher one, the next update of a volume serves it anew.

# As it comes, the server looks each user's groups up among its own accounts. It may have none of a cluster's, and then
# nobody is in the users' group. The setting is for all exports, so a machine that has others keeps its own.
_SETTINGS = "/etc/nfs.conf.d/tpi.conf"
_RESTART = "systemctl --job-mode=ignore-dependencies try-restart nfs-mountd 2>/dev/null || true"  # And not the server.
_BELIEVE_GROUPS = f"""\
if [ ! -e {_SETTINGS} ] && ! grep -qs '^[[:space:]]*[/"]' --exclude='tpi-*' /etc/exports /etc/exports.d/*.exports; then
  mkdir -p /etc/nfs.conf.d; printf '[mountd]\\nmanage-gids=n\\n' > {_SETTINGS}; {_RESTART}
fi"""


def exports_file(uuid: str) -> str:
    return f"/etc/exports.d/tpi-{uuid}.exports"


def export(uuid: str, path: str, clients: Sequence[str], *, trust_root: bool = False) -> str:
    """With `secure`, requests count only from ports that none but root can open."""
    options = f"rw,sync,secure,no_subtree_check,fsid={uuid},{'no_root_squash' if trust_root else 'root_squash'}"
    line = f"{path} {' '.join(f'{client}({options})' for client in clients)}"
    return f"""
{_BELIEVE_GROUPS}
{apt.ensure(packages.NFS_SERVER)}
mkdir -p /etc/exports.d {path}
echo {shlex.quote(line)} > {exports_file(uuid)}
systemctl is-enabled --quiet nfs-server || systemctl enable --quiet nfs-server
systemctl start nfs-server
exportfs -r || exportfs | grep -qE '^{path}( |$)'
[ ! -e {firewall.RULES} ] || {layout.COMMAND} {PROTOCOL} firewall
"""


def unexport(uuid: str) -> str:
    return f"""\
if [ -e {exports_file(uuid)} ]; then rm {exports_file(uuid)}; exportfs -r || true; exportfs -f || true; fi
if [ -e {_SETTINGS} ] && ! ls /etc/exports.d/tpi-*.exports >/dev/null 2>&1; then
  rm {_SETTINGS}; rmdir /etc/nfs.conf.d 2>/dev/null || true; {_RESTART}
fi"""
