#!/bin/sh
## A change to this script, or to what is put into it, mounts the storage anew under running jobs.
set -e
path=${MOUNT_POINT}
if grep -q " $path fuse" /proc/self/mounts; then umount --lazy "$path"; fi
if grep -q " $path " /proc/self/mounts; then exit; fi
## Nobody can write to the bare mount point, where files would fill the node's disk and be hidden later.
mkdir -p "$path"
[ "$(stat -c %a "$path")" = 0 ] || chmod 00000 "$path"
chattr +i "$path" 2>/dev/null || true
${MOUNT}
