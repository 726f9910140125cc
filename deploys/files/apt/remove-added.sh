## Purges what tpi added and nothing else has come to need. NFS stays while the machine uses it.
# shellcheck disable=SC2046,SC2086 # Lists of packages.
if [ -f "${RECORDS}"/added ]; then
  ${FUNCTIONS}
  ours() { present_packages | grep -Fxf "${RECORDS}"/added || true; }
  finish_killed_run
  [ -z "$(ours)" ] || patiently apt-mark auto $(ours)
  if cat /etc/exports /etc/exports.d/*.exports 2>/dev/null | grep -q '^[/"]' || grep -qE ' nfs4? ' /proc/mounts; then
    for name in ${NFS_PACKAGES}; do ! ours | grep -qx "$name" || patiently apt-mark manual "$name"; done
  fi
  going=$(apt-get --simulate -o APT::AutoRemove::RecommendsImportant=false \
    -o APT::AutoRemove::SuggestsImportant=false autoremove | awk '$1 == "Remv" {print $2}' |
    grep -Fxf "${RECORDS}"/added || true)
  [ -z "$going" ] || apt_get purge $going
  left=$(ours)
  if [ -n "$left" ]; then echo "$left" > "${RECORDS}"/added; else rm -r "${RECORDS}"; fi
fi
