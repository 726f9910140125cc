"""Slurm's accounting: slurmdbd and a MariaDB of tpi's own, on the login node."""

from io import StringIO

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets, packages
from tpi.deploys.locations import TPI_NODE, UNITS
from tpi.deploys.operations import commands, stamped, tracked_apt
from tpi.deploys.settings import NodeSettings
from tpi.formats.descriptor import Descriptor
from tpi.node import accounting
from tpi.node.slurm import slurmdbd

_READY_WITHIN = 180
_SLURMDBD_CONF = "/etc/slurm/slurmdbd.conf"
_MARIADB_UNIT, _DROP_IN = f"{UNITS}/{accounting.UNIT}.service", f"{UNITS}/slurmdbd.service.d/tpi.conf"
_SERVICES = (accounting.UNIT, "slurmdbd")


def settings(cluster: Descriptor) -> dict[str, str | int]:
    """The lines of slurm.conf."""
    models = sorted({str(node.gpu_model).lower() for node in cluster.workers if node.gpus})
    return {
        "AccountingStorageType": "accounting_storage/slurmdbd",
        "AccountingStorageHost": cluster.login.ip or cluster.login.name,
        "AccountingStorageTRES": ",".join(["gres/gpu", *(f"gres/gpu:{model}" for model in models)]),
        "AccountingStoreFlags": "job_comment",  # Snakemake keeps each job's rule there.
        "JobAcctGatherType": "jobacct_gather/linux",  # The other needs cgroups that a container may not have.
        "MaxDBDMsgs": 500_000,  # What the controller keeps while the database is down. A job has five or more.
    }


@deploy("Accounting")
def install(settings: NodeSettings) -> None:
    """Does not wait for the daemons, which make their tables while the nodes are configured."""
    if not settings.is_login:
        return
    tracked_apt.packages(name="Install MariaDB and slurmdbd", packages=packages.ACCOUNTING, unstarted=["slurmdbd"])
    written = {
        str(accounting.SERVER_SETTINGS): "accounting/mariadb.cnf.j2",
        _MARIADB_UNIT: "accounting/tpi-mariadb.service.j2",
        _DROP_IN: "accounting/slurmdbd.service.conf.j2",
        _SLURMDBD_CONF: "accounting/slurmdbd.conf.j2",
    }
    for dest, template in written.items():
        files.template(
            name=f"Write {dest}",
            src=assets.path(template),
            dest=dest,
            user=accounting.USER if dest == _SLURMDBD_CONF else None,  # slurmdbd starts with no other owner or mode.
            mode="600" if dest == _SLURMDBD_CONF else "644",
            accounting=accounting,
            cluster=settings.cluster.id,
            port=slurmdbd.PORT,
            tpi_node=TPI_NODE,
        )
    files.put(
        name="Let sacctmgr work before there is a slurm.conf",
        src=StringIO(
            f"ClusterName={settings.cluster.id}\nSlurmctldHost=localhost\nSlurmUser={accounting.USER}\n"
            "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=127.0.0.1\n"
        ),
        dest=str(slurmdbd.CLIENT_SETTINGS),
        mode="644",
    )
    stamped.enabled(
        name="Start MariaDB and slurmdbd",
        stamp="accounting",
        units=_SERVICES,
        watched=list(written),
        then=f"systemctl restart --no-block {' '.join(_SERVICES)}",
    )


@deploy("Accounting's readiness")
def start(settings: NodeSettings) -> None:
    """After this, `sacctmgr` works on the login node, whether or not the controller runs."""
    if not settings.is_login:
        return
    cluster = settings.cluster.id
    sacctmgr = f"SLURM_CONF={slurmdbd.CLIENT_SETTINGS} timeout 10 sacctmgr --noheader --parsable2"
    is_ready = f"{sacctmgr} list cluster format=Cluster | grep -qx {cluster}"
    commands.unless(
        name="Wait until slurmdbd knows the cluster",
        test=is_ready,
        command=assets.shell(
            "accounting/await.sh",
            MARIADB=accounting.UNIT,
            IS_READY=is_ready,
            ENTER=f"{TPI_NODE} accounting after-slurmdbd {cluster}",
            WITHIN=_READY_WITHIN,
        ),
        about="Slurm's accounting does not answer",
    )
