"""What a node does as it shuts down, before its storage goes."""

from tpi.deploys import mount_units
from tpi.deploys.operations import deploy, on_change, put
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.formats.storage_descriptor import Storage
from tpi.node import PROTOCOL
from tpi.node.jobs import records

_SCRIPT, _UNIT = "/usr/local/lib/tpi/end-jobs", "/etc/systemd/system/tpi-end-jobs.service"
_JOBS_END_WITHIN = records.DEFAULT_GRACE + 20
_UPLOADS_END_WITHIN = 30  # The rest is sent after the next boot.


def _script() -> str:
    """A step may still be starting its runner. One that is left would hold the node up until it is killed."""
    return f"""\
#!/bin/sh
calm=0 end=$(($(date +%s) + {_JOBS_END_WITHIN}))
while [ $calm -lt 20 ] && [ "$(date +%s)" -lt $end ]; do
  if pkill --signal TERM --full '^[^ ]*python3 .*/main[.]py [0-9]+ (run|work) '; then calm=0
  elif pgrep -x slurmstepd >/dev/null; then calm=$((calm + 1))
  else break; fi
  sleep 0.1
done
pkill --signal KILL -x slurmstepd
timeout --signal=KILL {_UPLOADS_END_WITHIN + 5} {layout.COMMAND} {PROTOCOL} await-uploads {_UPLOADS_END_WITHIN}
exit 0
"""


def _unit(settings: NodeSettings) -> str:
    """It stops after slurmd, so that no other job starts, and before all that jobs need.

    On cgroup v2 that includes the steps' scope, whose end would signal every process of a job at once.
    """
    mounts = (mount_units.service_of(Storage.from_json(mount)) for mount in settings.cluster.mounts)
    services = ("munge", "slurmctld", "tpi-steward", f"tpi-mount-{mount_units.STATE}", *mounts)
    return f"""\
[Unit]
Description=tpi's notice to jobs that this node is shutting down
After=remote-fs.target slurmstepd.scope {settings.node.name}_slurmstepd.scope
After={" ".join(f"{service}.service" for service in services)}
Before=slurmd.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop={_SCRIPT}
TimeoutStopSec={_JOBS_END_WITHIN + _UPLOADS_END_WITHIN + 10}

[Install]
WantedBy=multi-user.target
"""


@deploy("Shutdown")
def configure(settings: NodeSettings) -> None:
    put(_SCRIPT, _script(), "755")
    put(_UNIT, _unit(settings))
    on_change("end-jobs", [_UNIT], "systemctl enable --quiet --now tpi-end-jobs")  # A restart would end them.
