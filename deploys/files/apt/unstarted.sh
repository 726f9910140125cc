## A package starts its services as it is installed, unless they are masked.
# shellcheck disable=SC2086 # A list.
(
trap 'systemctl unmask --quiet --runtime ${SERVICES}' EXIT
systemctl mask --quiet --runtime --no-reload ${SERVICES} || exit
${INSTALL}
)
