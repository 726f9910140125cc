"""What a node does as it shuts down, before its storage goes."""

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets, mount_units
from tpi.deploys.locations import SCRIPTS, TPI_NODE, UNITS
from tpi.deploys.operations import stamped
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.formats.job_record import DEFAULT_GRACE
from tpi.formats.storage_descriptor import Storage

_SCRIPT, _UNIT = f"{SCRIPTS}/end-jobs", f"{UNITS}/tpi-end-jobs.service"
_JOBS_END_WITHIN = DEFAULT_GRACE + 20
_UPLOADS_END_WITHIN = 30  # The rest is sent after the next boot.


@deploy("Shutdown")
def configure(settings: NodeSettings) -> None:
    files.put(
        name="Write the script that ends jobs",
        src=assets.script(
            "shutdown/end-jobs.sh",
            TPI_NODE=TPI_NODE,
            NODE=settings.node.name,
            PLAIN_JOBS=layout.PLAIN_JOBS,
            JOBS_END_WITHIN=_JOBS_END_WITHIN,
            UPLOADS_END_WITHIN=_UPLOADS_END_WITHIN,
            KILL_AFTER=_UPLOADS_END_WITHIN + 5,
        ),
        dest=_SCRIPT,
        mode="755",
    )
    files.template(
        name="Write the unit that runs it as it stops",
        src=assets.path("shutdown/tpi-end-jobs.service.j2"),
        dest=_UNIT,
        mode="644",
        node=settings.node.name,
        mounts=[mount_units.service_of(Storage.from_json(mount)) for mount in settings.cluster.mounts],
        script=_SCRIPT,
        stop_within=_JOBS_END_WITHIN + _UPLOADS_END_WITHIN + 10,
    )
    stamped.command(
        name="Start it",
        stamp="end-jobs",
        watched=[_UNIT],
        command="systemctl enable --quiet --now tpi-end-jobs",  # A restart would end the jobs.
    )
