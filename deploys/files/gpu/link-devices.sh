## Gives the GPUs the names by which Slurm knows them, and fails if any is missing.
# shellcheck disable=SC2154 # It follows find-nvidia.sh or find-amd.sh, which set `devices`.
rm -f "${DEVICE}"[0-9]*
found=0
for device in $devices; do
  [ -e "$device" ] || continue  # A pod has only some of those that /sys shows.
  ln -s "$device" "${DEVICE}"$found; found=$((found + 1))
done
[ $found -ge "${COUNT}" ] || { echo "The driver shows $found of this node's ${COUNT} GPUs." >&2; exit 1; }
