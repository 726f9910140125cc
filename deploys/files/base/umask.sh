## So that people can share a folder on a volume, where all have one group. Anywhere else, their group is only theirs.
## Slurm gives a job the umask of the shell that submitted it.
if [ -z "${SLURM_SCRIPT_CONTEXT-}" ] && [ "$(umask)" = 0022 ]; then
  case " $(id -G) " in *" ${USERS_GID} "*) echo umask "${UMASK}";; esac
fi
