#!/bin/sh
## sshd runs this on a worker in place of each session's command, as its user. It decides only what the session joins.
## Outside a job it is the user's slice that denies the GPUs.
case $SSH_ORIGINAL_COMMAND in
  '') set -- "$SHELL" -l; [ -e ~/.hushlogin ] || [ ! -t 0 ] || cat /run/motd.dynamic /etc/motd 2>/dev/null ;;
  internal-sftp*) set -- "$SHELL" -c "/usr/lib/openssh/sftp-server${SSH_ORIGINAL_COMMAND#internal-sftp}" ;;
  ## tpi's requests outlive any one job. With `true`, it finds whether a node answers.
  true | "${COMMAND} "* | "sudo -n ${COMMAND} "*) exec "$SHELL" -c "$SSH_ORIGINAL_COMMAND" ;;
  *) set -- "$SHELL" -c "$SSH_ORIGINAL_COMMAND" ;;
esac
named=$SLURM_JOB_ID
unset SSH_ORIGINAL_COMMAND SLURM_JOB_ID

## Admins, and anyone on the login node, join only a job that they name, as a launcher in a job does.
choice="${CHOICE}"
admins="${ADMINS}"
case " $admins " in *" $USER "*) choice=named ;; *) ${HIDE_GPUS} ;; esac
[ "$named" != none ] && [ "$choice:$named" != named: ] || exec "$@"
# shellcheck disable=SC2086 # A command.
found=$(${TPI_NODE} ssh-step "$choice" "$named" </dev/null) && [ -n "$found" ] || exec "$@"

## The first line has the process to join, and each other a variable of the job's.
holder=${found%%[!0-9]*}
# shellcheck disable=SC2086,SC2163 # A list.
export ${found#"$holder"}
## The job's /tmp hides an agent's socket, but not from this process, which then stays.
case $SSH_AUTH_SOCK in
  /tmp/*) SSH_AUTH_SOCK=/proc/$$/root$SSH_AUTH_SOCK; trap : INT QUIT; how='command' ;;
  *) how='exec' ;;
esac
# shellcheck disable=SC2086 # Commands.
$how /usr/bin/sudo -n ${TPI_NODE} join-job "$holder" /bin/sh -c "back=\$1; shift; $(export -p)
cd \"\$back\"; exec \"\$@\"" sh "$PWD" "$@"
exit
