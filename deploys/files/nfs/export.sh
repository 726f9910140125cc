## As it comes, the server looks each user's groups up among its own accounts. It may have none of a cluster's, and then
## nobody is in the users' group. The setting is for all exports, so a machine that has others keeps its own.
if [ ! -e "${SETTINGS}" ] &&
  ! grep -qs '^[[:space:]]*[/"]' --exclude='tpi-*' /etc/exports /etc/exports.d/*.exports; then
  mkdir -p /etc/nfs.conf.d; printf '[mountd]\nmanage-gids=n\n' > "${SETTINGS}"
  systemctl --job-mode=ignore-dependencies try-restart nfs-mountd 2>/dev/null || true  # And not the server.
fi
${INSTALL_SERVER}
mkdir -p /etc/exports.d "${FOLDER}"
echo "${EXPORT}" > "${EXPORTS_FILE}"
systemctl is-enabled --quiet nfs-server || systemctl enable --quiet nfs-server
systemctl start nfs-server
exportfs -r || exportfs | grep -qE "^${FOLDER}( |$)"
[ ! -e "${FIREWALL_RULES}" ] || ${TPI_NODE} firewall
