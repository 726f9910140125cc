#!/bin/sh
# shellcheck disable=SC2086 # A command, and a list.
exec /usr/bin/sudo -n ${RECORD_END} ${ARGUMENTS}
