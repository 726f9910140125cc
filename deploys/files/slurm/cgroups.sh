## Prints the version of cgroups, and then `memory` if Slurm can limit a job's.
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then echo 2; else echo 1; fi
if ! systemd-detect-virt --quiet --container 2>/dev/null &&
  { grep -qsw memory /sys/fs/cgroup/cgroup.controllers || [ -w /sys/fs/cgroup/memory/tasks ]; }; then
  echo memory
fi
