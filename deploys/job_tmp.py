"""Each job's own /tmp and /dev/shm, which end with the job and with nothing else.

Slurm's job_container/tmpfs would hide storage that is mounted later, until version 23.02. So pam_namespace gives each
step a view of its own, in which a script mounts the job's folders.
"""

from tpi.deploys.operations import deploy, on_change, put
from tpi.deploys.settings import NodeSettings
from tpi.formats import layout
from tpi.node.runner import local_disk
from tpi.node.system import firewall

EPILOG, _MOUNT = "/usr/local/lib/tpi/job-epilog", "/usr/local/lib/tpi/job-folders"
NEXT_EPILOG = "# tpi's epilog runs: "  # In slurm.conf, for the stack's own, since Slurm takes only one.
_LOGIND = "/etc/systemd/logind.conf.d/tpi.conf"

# Anyone could have taken a name in these places, so the folder of all jobs' folders must be root's alone.
_PLACES = f"""\
#!/bin/sh
PATH=/usr/bin:/bin
if [ -d {layout.SCRATCH} ]; then disk={layout.SCRATCH}; else disk={local_disk.FALLBACK}; fi
is_ours() {{ [ ! -L "$1" ] && [ -O "$1" ]; }}
"""
# pam_namespace has just covered /dev/shm with an empty one. The node's own is wanted, for its size.
_MOUNT_SCRIPT = f"""{_PLACES}set -e
umount /dev/shm
job=$(grep -aoPm1 '^slurmstepd: \\[\\K\\d+' /proc/$PPID/cmdline)
give() {{
  is_ours "$1" || {{ rm -rf "$1"; mkdir -m 700 "$1" || is_ours "$1"; }}
  mkdir -m 1777 "$1/$job" 2>/dev/null || true
  mount --bind "$1/$job" "$2"
}}
give "$disk/tpi-tmp" /tmp
give /dev/shm/tpi-shm /dev/shm
"""
# A runner that was killed has left its scratch. Private ports stay so until the job's last process has gone.
# Only the stack's own epilog may fail, which drains the node.
_EPILOG_SCRIPT = f"""{_PLACES}for folder in "$disk/tpi-tmp" /dev/shm/tpi-shm; do
  ! is_ours "$folder" || rm -rf --one-file-system "$folder/${{SLURM_JOB_ID:?}}"
done
find "$disk/" -maxdepth 1 -name "tpi-j-*-$SLURM_JOB_ID" -uid "$SLURM_JOB_UID" -exec rm -rf --one-file-system {{}} +
job=$SLURM_JOB_ID-$SLURM_JOB_UID
if rm "{firewall.JOBS}/$job" 2>/dev/null; then {firewall.NFT} delete table "{firewall.JOB_TABLE}$job"; fi
for epilog in $(sed -n "s/^{NEXT_EPILOG}//p" "${{SLURM_CONF:-/etc/slurm/slurm.conf}}"); do "$epilog" || exit; done
"""
_PAM = """\
auth required pam_permit.so
account required pam_permit.so
session optional pam_namespace.so
"""


@deploy("Temporary files")
def configure(settings: NodeSettings) -> None:
    # By default, logind empties a user's /dev/shm at their last logout, and Slurm's jobs are no logins.
    put(_LOGIND, "[Login]\nRemoveIPC=no\n")
    on_change("logind", [_LOGIND], "systemctl try-restart systemd-logind")
    if settings.node.worker:
        put(_MOUNT, _MOUNT_SCRIPT, "755")
        put(EPILOG, _EPILOG_SCRIPT, "755")
        put("/etc/security/namespace.d/tpi.conf", f"/dev/shm /dev/shm/ tmpfs:iscript={_MOUNT}\n")
        put("/etc/pam.d/slurm", _PAM)
        put(
            "/etc/tmpfiles.d/tpi.conf", f"x {local_disk.FALLBACK}/tpi-tmp\nx {local_disk.FALLBACK}/tpi-j-*\n"
        )  # Or old files go.
