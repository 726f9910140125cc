"""The text of what a pod runs as it starts and as it ends."""

from tpi.deploys import mount_units
from tpi.deploys.settings import NodeSettings
from tpi.node import layout, records
from tpi.spec.stored import Storage

UPLOADS_END_WITHIN = 900

LOOKUP, HOSTS = "/etc/tpi/slurmctld.nsswitch", "/etc/tpi/slurmctld.hosts"
AWAIT_NAME = "/usr/local/lib/tpi/await-name"

# DNS servers keep the last pod's address for a while, each for its own time. Slurm would send a job there.
AWAIT_NAME_SCRIPT = """\
#!/bin/sh
own=$(hostname -I | tr ' ' '\\n' | grep .)
right=0 end=$(($(date +%s) + 45))
while [ $right -lt 8 ] && [ "$(date +%s)" -lt $end ]; do
  if getent -s dns ahosts "$(hostname)" | grep -qwF "$own"; then right=$((right + 1)); else right=0; sleep 0.3; fi
done
"""
UNIT = f"[Service]\nExecStartPre={AWAIT_NAME}\nTimeoutStartSec=180\n"
# A stopped pod's name does not resolve, and a controller that starts meanwhile would forget that worker for good.
# So the controller alone falls back on an address where nothing answers.
CONTROLLER_UNIT = f"BindReadOnlyPaths=-{LOOKUP}:/etc/nsswitch.conf -{HOSTS}:/etc/hosts\n"

# Kubernetes may end a pod at any time. Its jobs get their grace while munge and their storage are still there, and
# after slurmd has gone, so that no other starts. A step that is left would hold the pod up until it is killed.
# What has been written to a bucket, and not yet uploaded, is nowhere else.
END_JOBS = "/usr/local/lib/tpi/end-jobs"
END_JOBS_SCRIPT = f"""\
#!/bin/sh
runners='^[^ ]*python3 .*/main[.]py [0-9]+ (run|work) '
pkill --signal TERM --full "$runners" && timeout {records.DEFAULT_GRACE + 20} sh -c \\
  'while pgrep --full "$0"; do sleep 0.1; done; for _ in $(seq 20); do pgrep -x slurmstepd || break; sleep 0.1; done' \\
  "$runners" >/dev/null
pkill --signal KILL -x slurmstepd
timeout {UPLOADS_END_WITHIN} sh -c \\
  'while grep -rqsE "$0" {layout.BUCKET_CACHE}/*/vfsMeta; do sleep 0.5; done' '"Dirty": *true'
exit 0
"""


def ending_unit(settings: NodeSettings) -> str:
    mounts = (mount_units.of_storage(Storage.from_json(mount)) for mount in settings.cluster.mounts)
    return f"""\
[Unit]
Description=tpi's notice to jobs that this pod is ending
After=munge.service slurmctld.service tpi-steward.service {" ".join(f"{mount.service}.service" for mount in mounts)}
Before=slurmd.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop={END_JOBS}
TimeoutStopSec=infinity

[Install]
WantedBy=multi-user.target
"""
