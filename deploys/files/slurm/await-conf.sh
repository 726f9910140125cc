end=$(($(date +%s) + ${WITHIN}))
until { ${IS_CURRENT}; } 2>/dev/null; do
  [ "$(date +%s)" -lt $end ] || { echo "Slurm did not come up: ${CONF} is out of date." >&2; exit 1; }
  sleep 0.1
done
