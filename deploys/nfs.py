"""Shell for serving a folder over NFS."""

from collections.abc import Sequence

from tpi.deploys import apt, assets, packages
from tpi.deploys.locations import TPI_NODE
from tpi.node.system import firewall

REVISION = 1  # Of how a folder is served. With a higher one, the next update of a volume serves it anew.

_SETTINGS = "/etc/nfs.conf.d/tpi.conf"


def exports_file(uuid: str) -> str:
    return f"/etc/exports.d/tpi-{uuid}.exports"


def export(uuid: str, path: str, clients: Sequence[str], *, trust_root: bool = False) -> str:
    """Serves a folder to these clients. With `secure`, requests count only from ports that none but root can open."""
    options = f"rw,sync,secure,no_subtree_check,fsid={uuid},{'no_root_squash' if trust_root else 'root_squash'}"
    return "\n" + assets.shell(
        "nfs/export.sh",
        FOLDER=path,
        EXPORT=f"{path} {' '.join(f'{client}({options})' for client in clients)}",
        EXPORTS_FILE=exports_file(uuid),
        SETTINGS=_SETTINGS,
        INSTALL_SERVER=apt.ensure(packages.NFS_SERVER),
        FIREWALL_RULES=firewall.RULES,
        TPI_NODE=TPI_NODE,
    )


def unexport(uuid: str) -> str:
    """Stops serving a folder, and keeps its files."""
    return assets.shell("nfs/unexport.sh", EXPORTS_FILE=exports_file(uuid), SETTINGS=_SETTINGS)
