## The image's own service joins and mounts the disks, which are blank after every stop.
systemctl start dlami-nvme 2>/dev/null || true
rm -f "${SCRATCH}"
if mountpoint -q /opt/dlami/nvme; then install -d -m 1777 /opt/dlami/nvme/tpi; ln -s /opt/dlami/nvme/tpi "${SCRATCH}"; fi
