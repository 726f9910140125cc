#!/bin/sh
## DNS servers keep the last pod's address for a while, each for its own time. Slurm would send a job there.
own=$(hostname -I | tr ' ' '\n' | grep .)
right=0 end=$(($(date +%s) + 45))
while [ $right -lt 8 ] && [ "$(date +%s)" -lt $end ]; do
  if getent -s dns ahosts "$(hostname)" | grep -qwF "$own"; then right=$((right + 1)); else right=0; sleep 0.3; fi
done
