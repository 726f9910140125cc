## Without EFA, NCCL would fall back to TCP, and a job would crawl with no error.
# shellcheck disable=SC2012 # The names are PCI addresses.
found=$(ls -d /sys/bus/pci/drivers/efa/0000:* 2>/dev/null | wc -l)
[ "$found" -ge "${COUNT}" ] || { echo "The EFA driver has $found of this node's ${COUNT} interfaces." >&2; exit 1; }
