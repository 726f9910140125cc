## Installs packages, and adds all that are new to the list of those that tpi added.
(
${FUNCTIONS}
# shellcheck disable=SC2086 # Lists.
set -- install --no-install-recommends ${LIMITS} ${PACKAGES}
finish_killed_run
apt_get update || true
## What apt plans is recorded first, so that a run that is cut off is still known to have added it.
mkdir -p "${RECORDS}" && present_packages > "${RECORDS}"/before &&
apt-get --simulate "$@" 2>/dev/null | awk '$1 == "Inst" {print $2}' | sort -u |
  comm -23 - "${RECORDS}"/before >> "${RECORDS}"/added
apt_get "$@"
)
