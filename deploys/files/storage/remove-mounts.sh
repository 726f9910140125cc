for name in ${NAMES}; do
  path=$(sed -n 's/^path=//p' "${SCRIPTS}/$name")
  if grep -q " $path " /proc/self/mounts; then ${UMOUNT} "$path" || exit; fi
  systemctl disable --quiet --now "tpi-mount-$name" || true
  chattr -i "$path" 2>/dev/null || true
  rmdir "$path" 2>/dev/null || true
  rm -f "/etc/systemd/system/tpi-mount-$name.service" "${SCRIPTS}/$name" "${STAMPS}/tpi-mount-$name"
done
