#!/bin/sh
## Slurm's TaskProlog, and also read by shells. Values are never quoted, because Slurm would keep the quotes.
# shellcheck disable=SC1090,SC2317,SC2329 # The parts call `offer`.
PATH=/usr/bin:/bin
offer() { printenv "$1" >/dev/null || echo "export $1=$2"; }
for part in "${PARTS}"/*; do [ ! -f "$part" ] || . "$part"; done
exit 0
