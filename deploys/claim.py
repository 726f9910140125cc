"""Shell for opening a machine to a cluster's admins, and for giving back one that tpi did not make."""

import shlex

from tpi.deploys import apt, drivers, mount_units, nfs
from tpi.formats import layout
from tpi.node.storage import bucket_settings
from tpi.node.system import firewall
from tpi.spec.names import ADMIN_USER

CLAIM = layout.CLAIM
HOSTS_MARK = "# tpi's node"
SHIM, SHIM_MARK = "/usr/local/bin/tpi", "# tpi's command on a node"
HID_PROCESSES = "/run/tpi-hidepid"  # Exists if /proc has hidepid because of tpi.

_BEFORE = layout.STAMPS / "before"
_MUNGE_KEY = "/etc/munge/munge.key"

# All that the deploys write outside the state volume.
_OURS = f"""
    /etc/tpi /usr/local/lib/tpi {layout.COMMAND} {layout.BUCKET_CACHE} /etc/profile.d/tpi.sh
    /etc/sudoers.d/tpi-users /etc/sudoers.d/tpi-ledger /etc/security/limits.d/tpi.conf
    /etc/ssh/ssh_config.d/09-tpi-nodes.conf /etc/ssh/ssh_config.d/10-tpi.conf /etc/ssh/sshd_config.d/10-tpi.conf
    /etc/systemd/system/slurmd.service.d /etc/systemd/system/slurmctld.service.d
    /etc/systemd/system/tpi-gpus.service /etc/systemd/system/tpi-fabric.service
    /etc/slurm/slurm.conf /etc/slurm/gres.conf /etc/slurm/cgroup.conf /etc/slurm/job_submit.lua
    /etc/systemd/system/tpi-steward.service /etc/systemd/system/tpi-end-jobs.service
    {bucket_settings.KEYED_MOUNTS} /run/tpi-activity {layout.HEALTH_NOW}
    /etc/systemd/system/tpi-advance.* /etc/systemd/system/tpi-collect.* /var/lib/systemd/timers/stamp-tpi-*
    /etc/systemd/system/tpi-backup.* {layout.BACKUP_CACHE} {layout.BACKUP_TASKS}
    /etc/apparmor.d/tpi-bwrap /var/tmp/tpi-images-* /var/tmp/tpi-tmp /dev/shm/tpi-shm
    /etc/systemd/logind.conf.d/tpi.conf /etc/security/namespace.d/tpi.conf /etc/pam.d/slurm /etc/tmpfiles.d/tpi.conf
    /etc/systemd/system/tpi-firewall.service {firewall.LOADED} /etc/systemd/system/tpi-hidepid.service {HID_PROCESSES}
    /etc/systemd/system/polkit.service.d/tpi.conf /etc/dbus-1/system.d/tpi.conf
    /var/lib/slurm/slurmd/* /var/log/slurm/* /var/tmp/tpi-j-* {drivers.SOURCES} {drivers.KEYRINGS}.*
"""


def admin_account(admins: list[str]) -> str:
    keys = "".join(f"{admin}\n" for admin in admins)
    return f"""
id {ADMIN_USER} >/dev/null 2>&1 || useradd --system --create-home --shell /bin/sh --password '*' {ADMIN_USER}
echo '{ADMIN_USER} ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/{ADMIN_USER}
chmod 440 /etc/sudoers.d/{ADMIN_USER}
install -d -m 755 /home/{ADMIN_USER}/.ssh
printf %s {shlex.quote(keys)} > /home/{ADMIN_USER}/.ssh/authorized_keys
"""


def take(cluster: str, uuid: str, admins: list[str]) -> str:
    """Of two clusters that race for a machine, one gets it. Safe to run twice."""
    return f"""
(set -C; echo {uuid} {cluster} > {CLAIM}) 2>/dev/null || grep -q {uuid} {CLAIM} || {{
  echo "This machine belongs to tpi's cluster '$(cut -d' ' -f2 {CLAIM})'." >&2; exit 1; }}
if [ ! -d {_BEFORE} ]; then
  install -d -m 700 {_BEFORE}.new
  cut -d: -f1 /etc/passwd > {_BEFORE}.new/users
  [ ! -e {_MUNGE_KEY} ] || cp -p {_MUNGE_KEY} {_BEFORE}.new/
  mv -T {_BEFORE}.new {_BEFORE}
fi
{apt.ensure(["sudo"])}
{admin_account(admins)}
"""


def give_back(uuid: str, login: bool) -> str:
    """Undo `take` and the deploys. Only the login node deletes the state, which the others have mounted."""
    return f"""
grep -qs {uuid} {CLAIM} || exit 0
for unit in tpi-steward slurmd slurmctld tpi-gpus tpi-fabric tpi-advance.timer tpi-collect.timer tpi-backup.timer; do
  systemctl disable --quiet --no-reload --now $unit 2>/dev/null || true
done
systemctl stop 'tpi-renew-*' 'tpi-backup*' || true
[ ! -e /etc/apparmor.d/tpi-bwrap ] || apparmor_parser --remove /etc/apparmor.d/tpi-bwrap || true
pkill --signal KILL -x slurmstepd || true
for user in $(getent group {layout.USERS_GROUP} | cut -d: -f4 | tr , ' '); do
  pkill --signal KILL --uid "$user" || true
  userdel --force "$user"
done
groupdel {layout.USERS_GROUP} 2>/dev/null || true
for unit in tpi-end-jobs tpi-firewall tpi-hidepid; do
  systemctl disable --quiet --no-reload --now $unit 2>/dev/null || true
done
[ ! -e {HID_PROCESSES} ] || mount -o remount,hidepid=off /proc
{mount_units.remove(f"$(ls {mount_units.SCRIPTS} 2>/dev/null)", force=True)}
{nfs.unexport(uuid)}
{f"[ ! -d {layout.STATE} ] || find {layout.STATE} -xdev -mindepth 1 -delete" if login else ""}
rmdir {layout.STATE} 2>/dev/null || true
! grep -qs 'link add rxe0' /usr/local/lib/tpi/fabric || rdma link delete rxe0 || true
sed -n 's/^ip address replace \\([^ ]*\\).*/\\1/p' /usr/local/lib/tpi/fabric 2>/dev/null |
  while read -r address; do ip address flush to "${{address%/*}}" || true; done
if grep -qF "{HOSTS_MARK}" /etc/hosts; then
  others=$(grep -vF "{HOSTS_MARK}" /etc/hosts); echo "$others" > /etc/hosts
fi

if [ -e {_BEFORE}/munge.key ]; then
  cp -p {_BEFORE}/munge.key {_MUNGE_KEY}; systemctl try-restart munge || true
elif [ -d {_BEFORE} ]; then
  systemctl stop munge 2>/dev/null || true; rm -f {_MUNGE_KEY}
fi
{firewall.NFT} list tables 2>/dev/null | grep -xE 'table ({firewall.TABLE}|{firewall.JOB_TABLE}[0-9-]+)' |
  while read -r table; do {firewall.NFT} delete $table; done
! grep -qsF "{SHIM_MARK}" {SHIM} || rm {SHIM}
rm -rf /dev/tpi-gpu[0-9]* {" ".join(_OURS.split())}
rmdir /etc/systemd/system/polkit.service.d 2>/dev/null || true
systemctl daemon-reload
! systemctl is-active --quiet polkit || systemctl restart polkit || true
systemctl try-reload-or-restart ssh || true
{apt.remove_added()}
for user in slurm munge; do
  if [ -e {_BEFORE}/users ] && ! grep -qx $user {_BEFORE}/users && ! command -v munged >/dev/null; then
    userdel $user 2>/dev/null || true; groupdel $user 2>/dev/null || true
  fi
done
rm -rf {layout.STAMPS} {CLAIM} /etc/sudoers.d/{ADMIN_USER} /home/{ADMIN_USER}
userdel --force {ADMIN_USER} 2>/dev/null || true
"""
