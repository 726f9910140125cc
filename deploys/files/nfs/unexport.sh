if [ -e "${EXPORTS_FILE}" ]; then rm "${EXPORTS_FILE}"; exportfs -r || true; exportfs -f || true; fi
if [ -e "${SETTINGS}" ] && ! ls /etc/exports.d/tpi-*.exports >/dev/null 2>&1; then
  rm "${SETTINGS}"; rmdir /etc/nfs.conf.d 2>/dev/null || true
  systemctl --job-mode=ignore-dependencies try-restart nfs-mountd 2>/dev/null || true  # And not the server.
fi
