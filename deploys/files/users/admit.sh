#!/bin/sh
# Prints a user's keys for sshd, unless this node has missed an update, or cannot tell.
## A node cannot know that it was away, so it asks the state volume at each login.
if [ -d "${CLUSTER}" ] && [ ! -e "${MISSED_NOTE}" ]; then exec /bin/cat "${AUTHORIZED_KEYS}/$1"; fi
