## Waits, because a worker that finds no controller lets some seconds pass before it tries again.
## With settings on which it dies, the controller gets back the last ones that worked.
systemctl reset-failed slurmctld 2>/dev/null; systemctl restart slurmctld
pid=$(systemctl show --value -p MainPID slurmctld); end=$(($(date +%s) + ${WITHIN}))
until timeout 3 scontrol ping 2>/dev/null | grep -q UP; do
  if [ ! -e "/proc/$pid" ] || [ "$(date +%s)" -ge $end ]; then
    { echo "Slurm's controller did not come up:"; tail -n 4 /var/log/slurm/slurmctld.log; } >&2
    [ ! -e "${GOOD_CONF}" ] || { cp "${GOOD_CONF}" "${CONF}"; systemctl restart slurmctld; }
    exit 1
  fi
  sleep 0.1
done
cp "${CONF}" "${GOOD_CONF}"
