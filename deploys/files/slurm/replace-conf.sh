## Every Slurm command on the cluster reads the file, so a wrong one must never be put in place.
${PREPARE} &&
  SLURM_CONF="${NEW}" scontrol show hostnames x >/dev/null && cp "${NEW}" "${CONF}".next && mv "${CONF}".next "${CONF}"
