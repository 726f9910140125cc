#!/bin/sh
## Run by pam_namespace as a step starts: mounts its job's own /tmp and /dev/shm. An SSH session gives the job's id.
PATH=/usr/bin:/bin
if [ -d "${SCRATCH}" ]; then disk="${SCRATCH}"; else disk="${FALLBACK}"; fi
## Anyone could have taken a name in these places, so the folder of all jobs' folders must be root's alone.
is_ours() { [ ! -L "$1" ] && [ -O "$1" ]; }
set -e
if [ $# = 1 ]; then
  job=$1
else
  ## pam_namespace has just covered /dev/shm with an empty one. The node's own is wanted, for its size.
  umount /dev/shm
  job=$(grep -aoPm1 '^slurmstepd: \[\K\d+' /proc/$PPID/cmdline)
fi
give() {
  is_ours "$1" || { rm -rf "$1"; mkdir -m 700 "$1" || is_ours "$1"; }
  mkdir -m 1777 "$1/$job" 2>/dev/null || true
  mount --bind "$1/$job" "$2"
}
give "$disk/tpi-tmp" /tmp
give /dev/shm/tpi-shm /dev/shm
## A job's inputs are symlinks through this mount. Outside jobs, where it is lacking, they still lead to their files.
## Should it fail, jobs that have inputs say so, and no other job suffers.
set +e
[ -L "${READ_ONLY}/jobs" ] || { install -d "${READ_ONLY}"; ln -sT "${STATE}/jobs" "${READ_ONLY}/jobs"; }
mount --bind "${STATE}" "${READ_ONLY}" && mount -o remount,bind,ro "${READ_ONLY}"
exit 0
