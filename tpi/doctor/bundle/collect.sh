#!/bin/sh
# Prints a node's journal, units and versions, each after a line "@@ NAME". $1 is the most bytes of each journal query.
# The client sends this over SSH, so that it also works where tpi-node is broken or old. It changes nothing.

journal() {
  journalctl --quiet --no-pager --since=-7d --lines=1000 --output=json \
    --output-fields=MESSAGE,SYSLOG_IDENTIFIER,_SYSTEMD_UNIT,_TRANSPORT,_PID "$@" 2>/dev/null | tail -c "$most"
}

first_line() {
  timeout --signal=KILL 10 "$@" 2>&1 | head -n 1 | cut -c 1-200
}

main() {
  most=$1
  PATH=$PATH:/usr/local/bin:/usr/sbin
  cd / || exit

  # Apart, so that one unit that fails again and again does not crowd out the others.
  printf '\n@@ journal\n'
  journal --identifier=tpi-node
  journal --unit='tpi-*'
  journal --unit=slurmctld --unit=slurmd --unit=munge

  echo '@@ units'
  timeout 10 systemctl list-units --all --plain --no-legend 'tpi-*' 'slurm*' 'munge*' | awk '{ print $1, $3, $4 }'

  # Last, since tpi-node is on the state volume, which may hang.
  echo '@@ versions'
  echo "OS: $(sed -n 's/^PRETTY_NAME=//p' /etc/os-release | tr -d '"'), $(uname -srm)"
  echo "Python: $(first_line python3 --version)"
  echo "Slurm: $(first_line sinfo --version)"
  echo "tpi: $(first_line tpi-node | sed 's/^tpi-node \([^ ]*\) is called by.*/\1/')"
  echo "tpi's runtime: $(first_line readlink /var/lib/tpi/runtime/current)"
}

main "$@" </dev/null
