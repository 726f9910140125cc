## slurmd registers once, as it starts, and the controller never asks a node that it takes to be off or invalid.
## So a registration that was lost or refused is repeated by a restart, which running jobs live through.
end=$(($(date +%s) + ${WITHIN}))
again=$(($(date +%s) + ${AGAIN_AFTER}))
until { ${IS_KNOWN}; } 2>/dev/null; do
  now=$(date +%s)
  if [ "$now" -ge $end ]; then
    echo "Slurm did not come up:"
    scontrol show node "${NODE}" 2>&1 | grep -E 'State=|Reason=|error|not found'
    tail -n 5 /var/log/slurm/slurmd.log
    exit 1
  fi >&2
  if [ "$now" -ge $again ]; then
    if [ "$(systemctl is-active slurmd)" = deactivating ]; then
      ## It hangs, and holds up the last restart.
      systemctl kill --kill-whom=main --signal=KILL slurmd
    else
      systemctl try-restart --no-block slurmd
    fi
    again=$((now + ${AGAIN_AFTER}))
  fi
  sleep 0.1
done
