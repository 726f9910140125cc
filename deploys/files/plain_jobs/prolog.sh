#!/bin/sh
## Slurm's prolog. One of tpi's own jobs is known by its folder, and has the node checked while it prepares.
PATH=/usr/bin:/bin
# shellcheck disable=SC2086 # A command.
case $SLURM_JOB_WORK_DIR in "${JOBS}"|"${JOBS}"/*/j-????????????*) ;; *) ${TPI_NODE} prolog;; esac
## Only the stack's own prolog may fail, which drains the node. Its paths may be patterns.
# shellcheck disable=SC2013 # Paths in slurm.conf have no spaces.
for prolog in $(sed -n "s/^${NEXT_PROLOG}//p" "${SLURM_CONF:-/etc/slurm/slurm.conf}"); do "$prolog" || exit; done
