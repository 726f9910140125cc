## On a new node, installing Slurm reloads systemd, and none of these runs yet.
if [ -e "${CONFIGURED}" ]; then
  systemctl daemon-reload &&
    for service in ${SERVICES}; do
      pid=$(systemctl show --value --property=MainPID "$service")
      [ "$pid" = 0 ] || choom --pid "$pid" --adjust -900 >/dev/null 2>&1 || true
    done
fi
