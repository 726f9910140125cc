## slurmdbd is usually on its way, and enters the cluster as it starts. If it took too long for that, it is done here.
systemctl start --no-block "${MARIADB}" slurmdbd 2>/dev/null
end=$(($(date +%s) + ${WITHIN}))
until { ${IS_READY}; } 2>/dev/null; do
  if [ "$(date +%s)" -ge $end ]; then
    echo "Slurm's accounting did not come up:"
    journalctl --unit="${MARIADB}" --unit=slurmdbd --lines=8 --output=cat --no-pager
    exit 1
  fi >&2
  # shellcheck disable=SC2086 # A command.
  timeout 10 ${ENTER} 2>/dev/null || sleep 1
done
