## The key is made on the cluster and never leaves it. Of nodes that race, the first to link wins.
new="${KEY}"."${NODE}"
(umask 077; head -c 1024 /dev/urandom > "$new") && { ln "$new" "${KEY}"; rm "$new"; }
