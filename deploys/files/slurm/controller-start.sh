#!/bin/sh
## Runs `before` and `after` each start of the controller.
booted=/run/tpi-slurmctld-booted
if [ "$1" = before ]; then
  ## A file of the user's own holds only while tpi has no topology. Then it is kept as topology.conf~.
  own=/etc/slurm/topology.conf
  [ "$(readlink $own)" = "${TOPOLOGY}" ] || { [ -e $own ] && [ ! -e "${TOPOLOGY}" ]; } || ln -sfb "${TOPOLOGY}" $own
  cat "${STATIC}" "${TOPOLOGY}" > "${LOADED}" 2>/dev/null
  [ "$(systemctl show --value --property=ActiveEnterTimestampMonotonic slurmctld)" != 0 ] ||
    [ ! -e "${NODE_STATE}" ] || touch $booted
elif rm $booted 2>/dev/null; then
  ## It takes each node to be as it last knew it. After a loss of power, it would send jobs to those that are still off.
  timeout 20 sh -c 'until scontrol ping | grep -q UP; do sleep 0.05; done' 2>/dev/null || exit 0
  unseen=$(scontrol --oneliner show nodes | grep ' State=[^ ]*CLOUD.* SlurmdStartTime=None' | grep -v ' State=[^ ]*POWER' |
    sed 's/^NodeName=//; s/ .*//' | paste -sd,)
  [ -z "$unseen" ] || scontrol update NodeName="$unseen" State=NoResp
fi
exit 0
