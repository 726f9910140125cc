"""What jobs need beyond Slurm: a sandbox and variables on the workers, and upkeep on the login node."""

from tpi.deploys import packages
from tpi.deploys.operations import deploy, installed, on_change, put, succeeds
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node import PROTOCOL

# For plain srun and sbatch, and the srun of a job's own script: tpi's runner sets these itself. torchrun takes the
# default of each flag from PET_*, which a step must not inherit from the one around it, nor which node it is on.
_RENDEZVOUS = """\
offer PMIX_MCA_psec native
case "${SLURM_JOB_ID:+in}:$TPI_JOB_ID$SLURM_JOB_NAME" in :*|in:j-????????????|in:tpi-workers) ;; *)
  first=${SLURM_STEP_NODELIST:-$SLURM_JOB_NODELIST}; first=${first%%,*}
  case $first in *\\[*) number=${first#*\\[}; first=${first%%\\[*}${number%%[!0-9]*};; esac
  port=${MASTER_PORT:-$((10000 + SLURM_JOB_ID % 10000))}
  offer MASTER_ADDR "$first"
  offer MASTER_PORT "$port"
  if [ "$SLURM_SCRIPT_CONTEXT" = prolog_task ] && [ -n "$SLURM_STEP_NUM_TASKS" ]; then
    if [ "$SLURM_STEP_NUM_TASKS" -gt 1 ] && [ "$SLURM_STEP_NUM_TASKS" = "$SLURM_STEP_NUM_NODES" ]; then
      printf 'export PET_%s\\n' "NNODES=$SLURM_STEP_NUM_NODES" "NODE_RANK=$SLURM_NODEID" \\
        "MASTER_ADDR=$first" "MASTER_PORT=$port"
      offer PET_NPROC_PER_NODE "${SLURM_GPUS_ON_NODE:-1}"
    fi
    if [ -n "$TPI_JOB_ID" ]; then
      names=$TPI_NODES; rank=0
      while [ "${names%%,*}" != "$SLURMD_NODENAME" ] && [ "$names" != "${names#*,}" ]; do
        names=${names#*,}; rank=$((rank + 1))
      done
      echo "export TPI_NODE_RANK=$rank"
      getent ahostsv4 "$SLURMD_NODENAME" | sed -n '1s/^\\([^ ]*\\).*/export TPI_NODE_IP=\\1/p'
    fi
  fi
esac
"""

# Ubuntu lets only the programs that AppArmor names make a user namespace.
_PROFILE = "/etc/apparmor.d/tpi-bwrap"
_PROFILE_TEXT = "abi <abi/4.0>,\nprofile tpi-bwrap /usr/bin/bwrap flags=(unconfined) {\n  userns,\n}\n"
_NEEDS_PROFILE = (
    "grep -x 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns && command -v apparmor_parser && "
    "! systemd-detect-virt --container"
)

_TIMERS = {
    "advance": ("tpi's retries, chained jobs and leases", "OnActiveSec=30\nOnUnitInactiveSec=30\nAccuracySec=5"),
    "collect": ("tpi's collection of old snapshots and caches", "OnActiveSec=1h\nOnUnitInactiveSec=1d"),
}


@deploy("Jobs")
def configure(settings: NodeSettings) -> None:
    if settings.node.worker:
        installed(packages.SANDBOX)
        # Left to itself, gloo uses the address of the host's name, which Debian makes 127.0.1.1.
        interface = settings.node.hardware.get("interface")
        put(layout.VARIABLE_PARTS / "slurm", _RENDEZVOUS + f"offer GLOO_SOCKET_IFNAME {interface}\n" * bool(interface))
        if settings.cluster.provider in ("ssh", "aws") and succeeds(_NEEDS_PROFILE):
            put(_PROFILE, _PROFILE_TEXT)
            on_change("bwrap", [_PROFILE], f"apparmor_parser --replace {_PROFILE}")
    if settings.is_login:
        units = {}
        for task, (description, when) in _TIMERS.items():
            unit, head = f"/etc/systemd/system/tpi-{task}", f"[Unit]\nDescription={description}\n\n"
            command = f"{layout.COMMAND} {PROTOCOL} for-everyone {task}"
            units[f"{unit}.service"] = f"{head}[Service]\nType=oneshot\nLogLevelMax=notice\nExecStart={command}\n"
            units[f"{unit}.timer"] = f"{head}[Timer]\n{when}\n\n[Install]\nWantedBy=timers.target\n"
        for path, content in units.items():
            put(path, content)
        timers = " ".join(f"tpi-{task}.timer" for task in _TIMERS)
        on_change("timers", list(units), f"systemctl enable --quiet {timers} && systemctl restart {timers}")
