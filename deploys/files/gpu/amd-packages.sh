## A part of install-driver.sh.
curl -fsSL "${REPOSITORIES}"/rocm/rocm.gpg.key -o "${KEYRINGS}".asc
repository="${REPOSITORIES}"/amdgpu/"${VERSION}"/ubuntu
echo "deb [arch=amd64 signed-by=${KEYRINGS}.asc] $repository ${SUITE} main" > "${SOURCES}"
${INSTALL_DRIVER}
