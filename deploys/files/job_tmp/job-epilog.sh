#!/bin/sh
## Slurm's epilog: removes what job-folders.sh made.
PATH=/usr/bin:/bin
if [ -d "${SCRATCH}" ]; then disk="${SCRATCH}"; else disk="${FALLBACK}"; fi
is_ours() { [ ! -L "$1" ] && [ -O "$1" ]; }
for folder in "$disk/tpi-tmp" /dev/shm/tpi-shm; do
  ! is_ours "$folder" || rm -rf --one-file-system "$folder/${SLURM_JOB_ID:?}"
done
## A runner that was killed has left its scratch, and a plain job leaves its containers.
# shellcheck disable=SC2153 # Slurm sets both variables.
find "$disk/" -maxdepth 1 \( -name "tpi-j-*-$SLURM_JOB_ID" -o -name "tpi-c-$SLURM_JOB_ID-*" \) -uid "$SLURM_JOB_UID" \
  -exec rm -rf --one-file-system {} +
## Private ports stay so until the job's last process has gone.
job=$SLURM_JOB_ID-$SLURM_JOB_UID
if rm "${PRIVATE_JOBS}/$job" 2>/dev/null; then "${NFT}" delete table "${JOB_TABLE}$job"; fi
## Slurm 22.05 does not say how a job has ended.
if [ -e "${PLAIN_JOBS}/$SLURM_JOB_ID" ]; then
  # shellcheck disable=SC2086 # A command.
  [ "${SLURM_JOB_EXIT_CODE-}" = 0 ] || ${TPI_NODE} epilog
  rm -f "${PLAIN_JOBS}/$SLURM_JOB_ID" "${PLAIN_JOBS}/$SLURM_JOB_ID".*
fi
## Only the stack's own epilog may fail, which drains the node.
${STACKS_OWN}
