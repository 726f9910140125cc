#!/bin/sh
${MARK}
# shellcheck disable=SC2086 # A command.
exec ${TPI_NODE} shell "$@"
