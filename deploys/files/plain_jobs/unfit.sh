## No task of a plain job starts on a node that its prolog has found unfit.
if [ "${SLURM_SCRIPT_CONTEXT-}" = prolog_task ] && read -r why 2>/dev/null < "${PLAIN_JOBS}/$SLURM_JOB_ID${UNFIT}"; then
  echo "print $why"
  exit 1
fi
