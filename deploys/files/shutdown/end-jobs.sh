#!/bin/sh
# shellcheck disable=SC2086 # A command.
[ -z "$(ls "${PLAIN_JOBS}" 2>/dev/null)" ] || timeout "${JOBS_END_WITHIN}" ${TPI_NODE} shutdown-notice "${NODE}" "${JOBS_END_WITHIN}" &
## A step may still be starting its runner. One that is left would hold the node up until it is killed.
calm=0 end=$(($(date +%s) + ${JOBS_END_WITHIN}))
while [ $calm -lt 20 ] && [ "$(date +%s)" -lt $end ]; do
  if pkill --signal TERM --full '^[^ ]*python3 .*/main[.]py [0-9]+ (run|work) '; then calm=0
  elif pgrep -x slurmstepd >/dev/null; then calm=$((calm + 1))
  else break; fi
  sleep 0.1
done
wait
pkill --signal KILL -x slurmstepd
# shellcheck disable=SC2086 # A command.
timeout --signal=KILL "${KILL_AFTER}" ${TPI_NODE} await-uploads "${UPLOADS_END_WITHIN}"
exit 0
