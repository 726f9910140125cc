#!/bin/sh
# shellcheck disable=SC2086 # A command.
exec /usr/bin/sudo -n ${POWER} "${STATE}" "$1"
