"""Each job's own /tmp and /dev/shm, which end with the job and with nothing else.

Slurm's job_container/tmpfs would hide storage that is mounted later, until version 23.02. So pam_namespace gives each
step a view of its own, in which a script mounts the job's folders.
"""

from io import StringIO

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets
from tpi.deploys.locations import SCRIPTS, TPI_NODE
from tpi.deploys.operations import stamped
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node.hardware import local_disk
from tpi.node.system import firewall

EPILOG = f"{SCRIPTS}/job-epilog"
NEXT_EPILOG = "# tpi's epilog runs: "  # In slurm.conf, for the stack's own, since Slurm takes only one.

_LOGIND = "/etc/systemd/logind.conf.d/tpi.conf"


@deploy("Temporary files")
def configure(settings: NodeSettings) -> None:
    files.template(
        name="Keep /dev/shm at a logout", src=assets.path("job_tmp/logind.conf.j2"), dest=_LOGIND, mode="644"
    )
    stamped.command(
        name="Restart logind", stamp="logind", watched=[_LOGIND], command="systemctl try-restart systemd-logind"
    )
    if not settings.node.worker:
        return
    files.put(
        name="Write the script that mounts a job's folders",
        src=assets.script(
            "job_tmp/job-folders.sh",
            SCRATCH=layout.SCRATCH,
            FALLBACK=local_disk.FALLBACK,
            STATE=layout.STATE,
            READ_ONLY=layout.READ_ONLY_STATE,
        ),
        dest=layout.JOB_FOLDERS,
        mode="755",
    )
    files.put(
        name="Write the epilog that removes them",
        src=assets.script(
            "job_tmp/job-epilog.sh",
            SCRATCH=layout.SCRATCH,
            FALLBACK=local_disk.FALLBACK,
            PRIVATE_JOBS=firewall.JOBS,
            NFT=firewall.NFT,
            JOB_TABLE=firewall.JOB_TABLE,
            PLAIN_JOBS=layout.PLAIN_JOBS,
            TPI_NODE=TPI_NODE,
            STACKS_OWN=assets.shell("plain_jobs/stacks-own.sh", MARK=NEXT_EPILOG),
        ),
        dest=EPILOG,
        mode="755",
    )
    files.put(
        name="Have pam_namespace run the script",
        src=StringIO(f"/dev/shm /dev/shm/ tmpfs:iscript={layout.JOB_FOLDERS}\n"),
        dest="/etc/security/namespace.d/tpi.conf",
        mode="644",
    )
    files.put(
        name="Have Slurm use pam_namespace", src=assets.path("job_tmp/slurm.pam"), dest="/etc/pam.d/slurm", mode="644"
    )
    files.template(
        name="Keep systemd out of the folders",
        src=assets.path("job_tmp/tmpfiles.conf.j2"),
        dest="/etc/tmpfiles.d/tpi.conf",
        mode="644",
        disk=local_disk.FALLBACK,
    )
