## Installs a driver, and loads it in place of any other.
set -e
# shellcheck disable=SC1091
. /etc/os-release
${INSTALL_PACKAGES}
for unit in ${SERVICES}; do systemctl stop "$unit" || true; done
for module in ${MODULES}; do modprobe --remove "$module" 2>/dev/null || true; done
modprobe "${MODULE}" || true
for unit in ${SERVICES}; do systemctl enable --now "$unit" || true; done
${WORKS} || {
  echo "The GPU driver is installed, but could not be loaded. Reboot the machine, and run this again." >&2; exit 1; }
