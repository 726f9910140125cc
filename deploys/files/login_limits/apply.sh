## systemd passes over each setting for which it lacks the controller or the right, as in a container.
drop_in() { unit=$1; shift; mkdir -p "${UNITS}/$unit.d" && printf '%s\n' "$@" > "${UNITS}/$unit.d/${NAME}"; }
set -e
## Logins are in these slices. Slurm's jobs are not, even on a node that has both.
drop_in user.slice '[Slice]' MemoryMax=75% MemorySwapMax=1G CPUWeight=50 IOWeight=50
drop_in user-.slice '[Slice]' MemoryMax=50% TasksMax=4096 CPUWeight=100
drop_in system.slice '[Slice]' MemoryLow=20%
## sshd sets its own score, and would pass this one on to every login.
drop_in ssh.service '[Service]' MemoryLow=5% CPUWeight=500
for service in ${SERVICES}; do
  ## The capability lets it write to the blocks that ext4 keeps for root, when users have filled the rest.
  drop_in "$service.service" '[Service]' MemoryLow=20% CPUWeight=500 OOMScoreAdjust=-900 AmbientCapabilities=CAP_SYS_RESOURCE
done
## On a new node, installing Slurm reloads systemd, and none of these runs yet.
if [ -e "${CONFIGURED}" ]; then
  systemctl daemon-reload
  for service in ${SERVICES}; do
    pid=$(systemctl show --value --property=MainPID "$service")
    [ "$pid" = 0 ] || choom --pid "$pid" --adjust -900 >/dev/null 2>&1 || true
  done
fi
