## A part of install-driver.sh, which has read /etc/os-release.
[ "$ID" = ubuntu ] || VERSION_CODENAME=jammy
curl -fsSL "${REPOSITORIES}"/rocm/rocm.gpg.key -o "${KEYRINGS}".asc
repository="${REPOSITORIES}"/amdgpu/"${VERSION}"/ubuntu
echo "deb [arch=amd64 signed-by=${KEYRINGS}.asc] $repository $VERSION_CODENAME main" > "${SOURCES}"
${INSTALL_DRIVER}
