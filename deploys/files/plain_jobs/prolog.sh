#!/bin/sh
## Slurm's prolog. One of tpi's own jobs is known by its folder, and has the node checked while it prepares.
PATH=/usr/bin:/bin
## A job that such a one submits, from a folder within its own, is plain.
# shellcheck disable=SC2086 # A command.
case $SLURM_JOB_WORK_DIR in "${JOBS}"/*/*/*) false;; "${JOBS}"|"${JOBS}"/*/j-????????????*) ;; *) false;; esac ||
  ${TPI_NODE} prolog
## Only the stack's own prolog may fail, which drains the node.
${STACKS_OWN}
