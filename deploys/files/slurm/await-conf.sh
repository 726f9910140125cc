end=$(($(date +%s) + ${WITHIN}))
until { ${TEST}; } 2>/dev/null; do
  [ "$(date +%s)" -lt $end ] || { echo "Slurm did not come up:"; ${DIAGNOSE}; exit 1; } >&2
  sleep 0.1
done
