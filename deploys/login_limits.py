"""Keeping one user from starving Slurm's controller: of the login node's memory, cores and disk, or of its time."""

import hashlib

from pyinfra.api import deploy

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
_UNITS = ("user.slice", "user-.slice", "system.slice", "ssh.service", *(f"{name}.service" for name in _SERVICES))


@deploy("Limits on the login node")
def configure(settings: NodeSettings) -> None:
    """This comes before Slurm is installed."""
    if not settings.is_login:
        return
    script = assets.shell(
        "login_limits/apply.sh",
        UNITS=UNITS,
        NAME=PROTECTION,
        SERVICES=" ".join(_SERVICES),
        CONFIGURED=layout.STAMPS / "slurm-units",
    )
    drop_ins, version = [f"{UNITS}/{unit}.d/{PROTECTION}" for unit in _UNITS], hashlib.sha256(script.encode())
    stamped.command(
        name="Limit logins, and protect the controller",
        stamp=f"login-limits-{version.hexdigest()[:8]}",
        watched=drop_ins,
        command=f"({script})",
        about="the limits on logins were changed",
    )
