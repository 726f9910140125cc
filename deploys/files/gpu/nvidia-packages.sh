## A part of install-driver.sh, which has read /etc/os-release.
case $(uname -m) in aarch64) machine=sbsa;; *) machine=$(uname -m);; esac
repository="${REPOSITORIES}"/$ID$(echo "$VERSION_ID" | tr -d .)/$machine
curl -fsSL "$repository/${KEY}" -o "${KEYRINGS}".asc
grep -rqsF "$repository" /etc/apt/sources.list.d ||
  echo "deb [signed-by=${KEYRINGS}.asc] $repository/ /" > "${SOURCES}"
${INSTALL_PIN}
${INSTALL_DRIVER}
