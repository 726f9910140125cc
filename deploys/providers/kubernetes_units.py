"""The text of what a pod runs as it starts."""

PARKED_WITHIN = 870  # As it stops, a pod moves what it has yet to upload to the state volume.

LOOKUP, HOSTS = "/etc/tpi/slurmctld.nsswitch", "/etc/tpi/slurmctld.hosts"
AWAIT_NAME = "/usr/local/lib/tpi/await-name"

# DNS servers keep the last pod's address for a while, each for its own time. Slurm would send a job there.
AWAIT_NAME_SCRIPT = """\
#!/bin/sh
own=$(hostname -I | tr ' ' '\\n' | grep .)
right=0 end=$(($(date +%s) + 45))
while [ $right -lt 8 ] && [ "$(date +%s)" -lt $end ]; do
  if getent -s dns ahosts "$(hostname)" | grep -qwF "$own"; then right=$((right + 1)); else right=0; sleep 0.3; fi
done
"""
UNIT = f"[Service]\nExecStartPre={AWAIT_NAME}\nTimeoutStartSec=180\n"
# A stopped pod's name does not resolve, and a controller that starts meanwhile would forget that worker for good.
# So the controller alone falls back on an address where nothing answers.
CONTROLLER_UNIT = f"BindReadOnlyPaths=-{LOOKUP}:/etc/nsswitch.conf -{HOSTS}:/etc/hosts\n"
