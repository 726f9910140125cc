## Runs a stack's own prologs or epilogs. Like Slurm, it takes the matches of a pattern from the last to the first.
sed -n "s/^${MARK}//p" "${SLURM_CONF:-/etc/slurm/slurm.conf}" | while read -r pattern; do
  set --
  for script in $pattern; do set -- "$script" "$@"; done
  for script; do "$script" </dev/null || exit; done
done
