"""Keeping one user from starving Slurm's controller: of the login node's memory, cores and disk, or of its time."""

from io import StringIO

from pyinfra.api import deploy
from pyinfra.operations import files

from tpi.deploys import assets
from tpi.deploys.claim import PROTECTION
from tpi.deploys.locations import UNITS
from tpi.deploys.operations import stamped
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout

# For each user: a burst that holds several sweeps of 1,000, and then so many a second. Slurm 22.05 passes over these.
RATE_LIMIT = "rl_enable,rl_bucket_size=5000,rl_refill_rate=50,rl_log_freq=60"
MOST_JOBS = 100_000  # Far more than one user may have queued, even with the jobs that have just ended.

_SERVICES = ("munge", "slurmctld", "slurmdbd", "tpi-mariadb", "tpi-steward")
# The capability lets a service write to the blocks that ext4 keeps for root, when users have filled the rest.
_PROTECTED = "[Service] MemoryLow=20% CPUWeight=500 OOMScoreAdjust=-900 AmbientCapabilities=CAP_SYS_RESOURCE"
# systemd passes over each setting for which it lacks the controller or the right, as in a container.
_DROP_INS = {
    # Logins are in these two slices. Slurm's jobs are not, even on a node that has both.
    "user.slice": "[Slice] MemoryMax=75% MemorySwapMax=1G CPUWeight=50 IOWeight=50",
    "user-.slice": "[Slice] MemoryMax=50% TasksMax=4096 CPUWeight=100",
    "system.slice": "[Slice] MemoryLow=20%",
    "ssh.service": "[Service] MemoryLow=5% CPUWeight=500",  # sshd would pass a score on to every login.
    **{f"{name}.service": _PROTECTED for name in _SERVICES},
}


@deploy("Limits on the login node")
def configure(settings: NodeSettings) -> None:
    """This comes before Slurm is installed."""
    if not settings.is_login:
        return
    drop_ins = {f"{UNITS}/{unit}.d/{PROTECTION}": lines for unit, lines in _DROP_INS.items()}
    for dest, lines in drop_ins.items():
        files.put(name=f"Write {dest}", src=StringIO(lines.replace(" ", "\n") + "\n"), dest=dest, mode="644")
    stamped.command(
        name="Limit logins, and protect the controller",
        stamp="login-limits",
        watched=list(drop_ins),
        command=assets.shell(
            "login_limits/apply.sh", SERVICES=" ".join(_SERVICES), CONFIGURED=layout.STAMPS / "slurm-units"
        ),
        about="the limits on logins were changed",
    )
