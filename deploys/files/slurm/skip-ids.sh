#!/bin/sh
## A controller that crashes forgets its last five seconds, and would give those jobs' ids to others. A node that has
## seen an id cancels the second job that has it. So after a crash the controller starts well past the last known one.
rm -f "${AFTER_A_CRASH}"
[ -e "${RUNNING}" ] || exec touch "${RUNNING}"
last=$(tail -qc 1M /var/log/slurm/slurmctld.log "${LEDGER}" |
  grep -aoP '(JobId=|"slurm_id": ")\K\d+' | awk '$1 < 6e7 && $1 > last { last = $1 } END { print last + 0 }')
printf '%s\n' FirstJobId=$((last + 1000)) 'Include /etc/slurm/slurm.conf' \
  > /etc/slurm/after-a-crash.conf && echo SLURM_CONF=/etc/slurm/after-a-crash.conf > "${AFTER_A_CRASH}"
