## In place, since a container's /etc/hosts is a mount.
others=$(grep -vF "${MARK}" /etc/hosts)
printf "%s\n" "$others" | cat - "${NODES}" > /etc/hosts
