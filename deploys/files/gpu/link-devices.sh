## Gives the GPUs the names by which Slurm knows them, and fails if any is missing.
## Each link is replaced in one step, since a health check that missed one would stop the jobs.
# shellcheck disable=SC2154 # It follows find-nvidia.sh or find-amd.sh, which set `devices`.
found=0
for device in $devices; do
  [ -e "$device" ] || continue  # A pod has only some of those that /sys shows.
  ln -sf "$device" "${DEVICE}"$found; found=$((found + 1))
done
for link in "${DEVICE}"[0-9]*; do [ ! -L "$link" ] || [ "${link##*[!0-9]}" -lt $found ] || rm "$link"; done
[ $found -ge "${COUNT}" ] || { echo "The driver shows $found of this node's ${COUNT} GPUs." >&2; exit 1; }
