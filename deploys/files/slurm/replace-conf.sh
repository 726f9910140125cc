## Every Slurm command on the cluster reads the file, so a wrong one must never be put in place.
## Slurm kills each job that names a partition which goes, even one that runs in another of its list, and no command
## shows that list while the job runs. So a group that goes leaves its partition behind, empty and closed.
${PREPARE} && touch "${FORMER}" && SLURM_CONF="${NEW}" scontrol show hostnames x >/dev/null &&
  {
    [ ! -e "${CONF}" ] || sed -n 's/^NodeSet=group_//p' "${CONF}"
    sed -n 's/^PartitionName=//p' "${FORMER}"
  } | cut -d' ' -f1 | sort -u | while read -r group; do
    grep -qiE "^PartitionName=$group( |$)" "${NEW}" || echo "PartitionName=$group Nodes=\"\" State=INACTIVE Hidden=YES"
  done >"${FORMER}".next &&
  echo "# Written by tpi. Without this line, every Slurm command would warn of an empty file." >>"${FORMER}".next &&
  cp "${NEW}" "${CONF}".next && chmod 644 "${FORMER}".next && mv "${FORMER}".next "${FORMER}" && mv "${CONF}".next "${CONF}"
