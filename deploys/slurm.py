"""munge and Slurm."""

import hashlib

from pyinfra.operations import files

from tpi.deploys import mount_units, packages, slurm_conf, slurm_limits
from tpi.deploys.operations import deploy, installed, on_change, put, service, succeeds, unless
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node import PROTOCOL
from tpi.node.slurm import ledger
from tpi.node.system import missed_updates

READY_WITHIN = 120

_SHARED_KEY, _KEY = layout.KEYS / "munge.key", "/etc/munge/munge.key"
_SHARED_FILES = ("slurm.conf", "gres.conf")
_WATCHED = [_KEY, *(f"/etc/slurm/{name}" for name in (*_SHARED_FILES, "cgroup.conf"))]
_LIMITS = "/etc/slurm/job_submit.lua"
_LIMITS_MEMORY = (
    "! systemd-detect-virt --container && "
    "{ grep -w memory /sys/fs/cgroup/cgroup.controllers || [ -w /sys/fs/cgroup/memory/tasks ]; }"
)
_RECORD_END = f"{layout.COMMAND} {PROTOCOL} record-end"
_JOB_ENDED = f"#!/bin/sh\nexec /usr/bin/sudo -n {_RECORD_END} " + " ".join(f'"${name}"' for name in ledger.VARIABLES)

_UNIT = f"""\
[Unit]
ConditionPathExists=!{layout.HOLD}
StartLimitIntervalSec=0

[Service]
Restart=on-failure
RestartSec=2
"""
# A controller that crashes forgets its last five seconds, and would give those jobs' ids to others. A node that has
# seen an id cancels the second job that has it. So after a crash the controller starts well past the last known one.
_SKIP_IDS, _AFTER_A_CRASH = "/usr/local/lib/tpi/skip-ids", "/run/tpi-slurmctld.env"
_RUNNING = layout.SLURM_STATE / "tpi-running"
_SKIP_IDS_SCRIPT = f"""\
#!/bin/sh
rm -f {_AFTER_A_CRASH}
[ -e {_RUNNING} ] || exec touch {_RUNNING}
last=$(tail -qc 1M /var/log/slurm/slurmctld.log {layout.LEDGER} |
  grep -aoP '(JobId=|"slurm_id": ")\\K\\d+' | awk '$1 < 6e7 && $1 > last {{ last = $1 }} END {{ print last + 0 }}')
printf '%s\\n' FirstJobId=$((last + 1000)) DebugFlags=NO_CONF_HASH 'Include /etc/slurm/slurm.conf' \\
  > /etc/slurm/after-a-crash.conf && echo SLURM_CONF=/etc/slurm/after-a-crash.conf > {_AFTER_A_CRASH}
"""
# A controller that starts before its machine has an IPv4 address cannot resolve its workers, and forgets them.
_CONTROLLER_UNIT = f"""\
ExecStartPre=-/usr/bin/timeout 80 sh -c 'until hostname -I | grep -qF .; do sleep 0.2; done'
ExecStartPre=-+{_SKIP_IDS}
EnvironmentFile=-{_AFTER_A_CRASH}
ExecStopPost=-+/bin/sh -c '[ "$$SERVICE_RESULT" != success ] || rm -f {_RUNNING}'
"""
# A worker takes no job before it has its storage. RDMA needs memory locked without limit, and jobs inherit that.
# Jobs see later mounts only if the node's are shared, which in a container they are not at first.
_SLURMD_OPTIONS = "/etc/tpi/slurmd.env"
_WORKER_UNIT = f"""\
ExecStartPre={mount_units.AWAIT}
ExecStartPre=-/bin/mount --make-rshared /
EnvironmentFile={_SLURMD_OPTIONS}
LimitMEMLOCK=infinity

[Unit]
ConditionPathExists=
ConditionPathExists=!{layout.HOLD}
"""
# Slurm waits for a node that it has woken to report a later boot, and a container reports its host's. So the first
# start of slurmd after each boot stands for the boot.
_REGISTERED = "/run/tpi-slurmd.env"
_WOKEN_UNIT = f"""
[Service]
EnvironmentFile=-{_REGISTERED}
ExecStartPost=/bin/sh -c 'sed "s/ -b//" {_SLURMD_OPTIONS} > {_REGISTERED}'
"""
# A node that is back before Slurm misses it loses only the jobs whose script it ran. The others would wait for it,
# and one that ended meanwhile would hold it for minutes.
_REPORT_BOOT = "/usr/local/lib/tpi/report-boot"
_REPORT_BOOT_SCRIPT = """\
#!/bin/sh
[ "$(systemctl show --value --property=ActiveEnterTimestampMonotonic slurmd)" = 0 ] || exit 0
timeout 8 squeue --noheader --all --nodelist="$1" --states=R,CG --format='%t %B' | grep -qvxF "R $1" || exit 0
reason=$(sinfo --noheader --nodes="$1" --format=%E | sed -n '/^none$/!p;q')
scontrol update NodeName="$1" State=DOWN Reason="${reason:-it restarted}"
"""
_CONF, _NEW_CONF, _GOOD_CONF = (layout.CLUSTER / f"slurm.conf{suffix}" for suffix in ("", ".new", ".good"))

# Waits, because a worker that finds no controller lets some seconds pass before it tries again.
# With settings on which it dies, the controller gets back the last ones that worked.
_RESTART_CONTROLLER = f"""
systemctl reset-failed slurmctld 2>/dev/null; systemctl restart slurmctld
pid=$(systemctl show --value -p MainPID slurmctld); end=$(($(date +%s) + {READY_WITHIN}))
until timeout 3 scontrol ping 2>/dev/null | grep -q UP; do
  if [ ! -e "/proc/$pid" ] || [ "$(date +%s)" -ge $end ]; then
    {{ echo "Slurm's controller did not come up:"; tail -n 4 /var/log/slurm/slurmctld.log; }} >&2
    [ ! -e {_GOOD_CONF} ] || {{ cp {_GOOD_CONF} {_CONF}; systemctl restart slurmctld; }}
    exit 1
  fi
  sleep 0.1
done
cp {_CONF} {_GOOD_CONF}"""


@deploy("Slurm")
def install(settings: NodeSettings) -> None:
    roles = packages.CONTROLLER * settings.is_login + packages.WORKER * settings.node.worker
    installed(packages.SLURM + roles)

    # The key is made on the cluster and never leaves it. Of nodes that race, the first to link wins.
    new = f"{_SHARED_KEY}.{settings.node.name}"
    make = f"(umask 077; head -c 1024 /dev/urandom > {new}) && {{ ln {new} {_SHARED_KEY}; rm {new}; }}"
    unless(f"[ -s {_SHARED_KEY} ]", make, about=f"{_SHARED_KEY} was removed")
    unless(
        f"cmp {_SHARED_KEY} {_KEY}",
        f"install -o munge -g munge -m 400 {_SHARED_KEY} {_KEY}",
        about=f"{_KEY} was changed",
    )

    for name in _SHARED_FILES:
        files.link(path=f"/etc/slurm/{name}", target=str(layout.CLUSTER / name))
    unified = succeeds("[ -e /sys/fs/cgroup/cgroup.controllers ]")
    put("/etc/slurm/cgroup.conf", slurm_conf.cgroup_conf(unified, succeeds(_LIMITS_MEMORY)))
    if settings.is_login:
        files.directory(path=str(layout.SLURM_STATE), user="slurm", group="slurm", mode="700")
        put(_SKIP_IDS, _SKIP_IDS_SCRIPT, "755")
        put(slurm_conf.JOB_ENDED, _JOB_ENDED + "\n", "755")
        put("/etc/sudoers.d/tpi-ledger", f"slurm ALL=(root) NOPASSWD: {_RECORD_END} *\n", "440")

    units = [f"/etc/systemd/system/{daemon}.service.d/tpi.conf" for daemon in roles]
    woken = settings.cluster.provider != "ssh" and not settings.is_login
    workers_unit = _WORKER_UNIT + _WOKEN_UNIT * woken
    if not settings.is_login:
        put(_REPORT_BOOT, _REPORT_BOOT_SCRIPT, "755")
        workers_unit += f"\n[Service]\nExecStartPre=-{_REPORT_BOOT} {settings.node.name}\n"
        workers_unit += f"ExecStartPre=/usr/bin/test ! -e {missed_updates.note(settings.node.name)}\n"
    for daemon, unit in zip(roles, units, strict=True):
        put(unit, _UNIT + (workers_unit if daemon == "slurmd" else _CONTROLLER_UNIT))
    put(_SLURMD_OPTIONS, f'SLURMD_OPTIONS="-N {settings.node.name}{" -b" * woken}"\n')
    daemons = " ".join(["munge", *roles])
    disabled = (
        f"for unit in {daemons}; do systemctl is-enabled --quiet $unit || echo $unit does not start at boot; done"
    )
    on_change(
        "slurm-units",
        units,
        f"systemctl unmask --no-reload {daemons} && systemctl enable --no-reload {daemons} && systemctl daemon-reload",
        f'[ -z "$({disabled})" ]',
        explain=disabled,
    )
    service("munge", [_KEY])


@deploy("Slurm's settings")
def publish(settings: NodeSettings) -> None:
    if settings.is_login:
        if settings.cluster.scheduling.get("limits"):
            put(_LIMITS, slurm_limits.script(settings.cluster))
        put(_NEW_CONF, slurm_conf.slurm_conf(settings.cluster, settings.options.slurm))
        # Every Slurm command on the cluster reads the file, so a wrong one must never be put in place.
        parse = f"SLURM_CONF={_NEW_CONF} scontrol show hostnames x >/dev/null"
        replace = f"{parse} && cp {_NEW_CONF} {_CONF}.next && mv {_CONF}.next {_CONF}"
        unless(f"cmp {_NEW_CONF} {_CONF}", replace, about=f"{_CONF} was changed")
        put(layout.CLUSTER / "gres.conf", slurm_conf.gres_conf(settings.cluster))


@deploy("Slurm's controller")
def start_controller(settings: NodeSettings) -> None:
    if settings.is_login:
        service("slurmctld", [*_WATCHED, _LIMITS], _RESTART_CONTROLLER)
        # Of a node that may sleep, the controller trusts the address in its saved state over that in its settings.
        if settings.cluster.sleeps and (named := [node for node in settings.cluster.workers if node.ip]):
            names, addresses = (",".join(getattr(node, key) for node in named) for key in ("name", "ip"))
            on_change("addresses", [_CONF], f"scontrol update NodeName={names} NodeAddr={addresses}")


@deploy("Slurm's workers")
def start_worker(settings: NodeSettings) -> None:
    """Running jobs live through a restart of slurmd."""
    if settings.node.worker:
        if settings.cluster.provider != "local" and not settings.is_login:  # NFS may show the earlier settings a while.
            digest = hashlib.sha256(slurm_conf.slurm_conf(settings.cluster, settings.options.slurm).encode())
            _wait_until(f"sha256sum < {_CONF} | grep -q {digest.hexdigest()}", f"echo {_CONF} is out of date")
        service("slurmd", _WATCHED)


@deploy("Slurm's readiness")
def await_workers(settings: NodeSettings) -> None:
    if settings.node.worker:
        state = f"sinfo --noheader --nodes={settings.node.name} --format=%t"
        _wait_until(f"{state} | grep -qvE 'unk|down|inval|[*]'", "tail -n 5 /var/log/slurm/slurmd.log")


def _wait_until(test: str, explain: str) -> None:
    unless(
        test,
        f"end=$(($(date +%s) + {READY_WITHIN})); until {{ {test}; }} 2>/dev/null; do "
        f'[ "$(date +%s)" -lt $end ] || {{ echo "Slurm did not come up:"; {explain}; exit 1; }} >&2; sleep 0.1; done',
        about="it does not see the current settings of Slurm",
    )
