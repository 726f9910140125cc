## For plain srun and sbatch, and the srun of a job's own script: tpi's runner sets these itself. torchrun takes the
## default of each flag from PET_*, which a step must not inherit from the one around it, nor which node it is on.
offer PMIX_MCA_psec native
## PMIx 5 would have ranks map a file of the server's, which is root's, and MPI_Init would fail.
offer PMIX_MCA_gds hash
case "${SLURM_JOB_NODELIST:+in}:$TPI_JOB_ID$SLURM_JOB_NAME" in :*|in:j-????????????|in:tpi-workers) ;; *)
  first=${SLURM_STEP_NODELIST:-$SLURM_JOB_NODELIST}; first=${first%%,*}
  case $first in *\[*) number=${first#*\[}; first=${first%%\[*}${number%%[!0-9]*};; esac
  port=${MASTER_PORT:-$((10000 + SLURM_JOB_ID % 10000))}
  offer MASTER_ADDR "$first"
  offer MASTER_PORT "$port"
  if [ "$SLURM_SCRIPT_CONTEXT" = prolog_task ] && [ -n "$SLURM_STEP_NUM_TASKS" ]; then
    if [ "$SLURM_STEP_NUM_TASKS" -gt 1 ] && [ "$SLURM_STEP_NUM_TASKS" = "$SLURM_STEP_NUM_NODES" ]; then
      printf 'export PET_%s\n' "NNODES=$SLURM_STEP_NUM_NODES" "NODE_RANK=$SLURM_NODEID" \
        "MASTER_ADDR=$first" "MASTER_PORT=$port"
      offer PET_NPROC_PER_NODE "${SLURM_GPUS_ON_NODE:-1}"
    fi
    if [ -n "$TPI_JOB_ID" ]; then
      names=$TPI_NODES; rank=0
      while [ "${names%%,*}" != "$SLURMD_NODENAME" ] && [ "$names" != "${names#*,}" ]; do
        names=${names#*,}; rank=$((rank + 1))
      done
      echo "export TPI_NODE_RANK=$rank"
      getent ahostsv4 "$SLURMD_NODENAME" | sed -n '1s/^\([^ ]*\).*/export TPI_NODE_IP=\1/p'
    fi
  fi
esac
