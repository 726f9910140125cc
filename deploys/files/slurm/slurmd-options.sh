#!/bin/sh
## A file of the user's own holds only while tpi has no topology. Then it is kept as topology.conf~.
own=/etc/slurm/topology.conf
[ "$(readlink $own)" = "${TOPOLOGY}" ] || { [ -e $own ] && [ ! -e "${TOPOLOGY}" ]; } || ln -sfb "${TOPOLOGY}" $own
## A dynamic node is in no file that slurmd reads, so it is given its own line.
line=$(sed -n "s/^NodeName=$1 //p" "${DYNAMIC}" | sed 's/ \(NodeAddr\|State\)=[^ ]*//g')
options="-N $1"
[ -z "$line" ] || options="$options -Z --conf '$line'"
## Slurm waits for a node that it has woken to report a later boot, and a container reports its host's.
## So the first start of slurmd after each boot stands for the boot.
[ "$2" != wakes ] || [ "$(systemctl show --value --property=ActiveEnterTimestampMonotonic slurmd)" != 0 ] ||
  options="$options -b"
echo "SLURMD_OPTIONS=\"$options\"" > "${OPTIONS}"
