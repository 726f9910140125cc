#!/bin/sh
## Slurm looks only twice a minute whether a job's nodes have woken, and also as soon as this program ends.
PATH=/usr/bin:/bin
while sinfo --noheader --nodes="$SLURM_JOB_NODELIST" --format=%t | grep -q '[~#]' &&
  [ "$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%t)" = CF ]; do sleep 0.5; done
exit 0
