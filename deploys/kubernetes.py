"""What a node needs because it is a pod, which has a new address and no disk each time that it starts."""

from tpi.deploys import mount_units
from tpi.deploys.operations import deploy, on_change, put, unless
from tpi.deploys.settings import NodeSettings
from tpi.node import pod, records
from tpi.spec.stored import Storage

_LOOKUP, _HOSTS = "/etc/tpi/slurmctld.nsswitch", "/etc/tpi/slurmctld.hosts"
_AWAIT_NAME = "/usr/local/lib/tpi/await-name"

# DNS servers keep the last pod's address for a while, each for its own time. Slurm would send a job there.
_AWAIT_NAME_SCRIPT = """\
#!/bin/sh
own=$(getent -s files ahosts "$(hostname)" | awk '{print $1; exit}')
right=0 end=$(($(date +%s) + 45))
while [ $right -lt 8 ] && [ "$(date +%s)" -lt $end ]; do
  if getent -s dns ahosts "$(hostname)" | grep -q "^$own "; then right=$((right + 1)); else right=0; sleep 0.3; fi
done
"""
_UNIT = f"[Service]\nExecStartPre=+{_AWAIT_NAME}\nTimeoutStartSec=180\n"  # With the +, it sees the pod's own hosts.
# A stopped pod's name does not resolve, and a controller that starts meanwhile would forget that worker for good.
# So the controller alone falls back on an address where nothing answers.
_CONTROLLER_UNIT = f"BindReadOnlyPaths=-{_LOOKUP}:/etc/nsswitch.conf -{_HOSTS}:/etc/hosts\n"

# Kubernetes may end a pod at any time. Its jobs get their grace while munge and their storage are still there, and
# after slurmd has gone, so that no other starts. A step that is left would hold the pod up until it is killed.
_END_JOBS = "/usr/local/lib/tpi/end-jobs"
_END_JOBS_SCRIPT = f"""\
#!/bin/sh
runners='^[^ ]*python3 .*/main[.]py [0-9]+ (run|work) '
pkill --signal TERM --full "$runners" && timeout {records.DEFAULT_GRACE + 20} sh -c \\
  'while pgrep --full "$0"; do sleep 0.1; done; for _ in $(seq 20); do pgrep -x slurmstepd || break; sleep 0.1; done' \\
  "$runners" >/dev/null
pkill --signal KILL -x slurmstepd
exit 0
"""


def _ending_unit(settings: NodeSettings) -> str:
    mounts = (mount_units.of_storage(Storage.from_json(mount)) for mount in settings.cluster.mounts)
    return f"""\
[Unit]
Description=tpi's notice to jobs that this pod is ending
After=munge.service slurmctld.service tpi-steward.service {" ".join(f"{mount.service}.service" for mount in mounts)}
Before=slurmd.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStop={_END_JOBS}

[Install]
WantedBy=multi-user.target
"""


def _is_a_pod(settings: NodeSettings) -> bool:
    return settings.cluster.provider == "kubernetes"


@deploy("Pods")
def configure(settings: NodeSettings) -> None:
    if not _is_a_pod(settings):
        return
    put(_AWAIT_NAME, _AWAIT_NAME_SCRIPT, "755")
    units = {"slurmd": _UNIT} if settings.node.worker else {}
    if settings.is_login:
        put(_LOOKUP, "passwd: files\ngroup: files\nshadow: files\nhosts: dns files\n")
        units["slurmctld"] = _UNIT + _CONTROLLER_UNIT
    paths = {f"/etc/systemd/system/{daemon}.service.d/tpi-pod.conf": unit for daemon, unit in units.items()}
    reload = "systemctl daemon-reload"
    if settings.node.worker:
        put(_END_JOBS, _END_JOBS_SCRIPT, "755")
        paths["/etc/systemd/system/tpi-end-jobs.service"] = _ending_unit(settings)
        reload = "systemctl enable --quiet --now tpi-end-jobs"  # Never a restart, which would end them.
    for path, unit in paths.items():
        put(path, unit)
    on_change("pod-units", list(paths), reload)


@deploy("Names of stopped pods")
def publish(settings: NodeSettings) -> None:
    if _is_a_pod(settings) and settings.is_login:
        put(_HOSTS, "".join(f"127.0.0.1 {name}\n" for name in ("localhost", *(n.name for n in settings.cluster.nodes))))


@deploy("What the next pod starts from")
def keep(settings: NodeSettings) -> None:
    if _is_a_pod(settings):
        unless("false", f"python3 -I -S {pod.SCRIPT} keep")
