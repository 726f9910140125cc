#!/bin/sh
## Without the rules, the node admits only admins and takes no job.
"${NFT}" --file "${RULES}" || { echo "${HOLD_TEXT}" > "${HOLD}"; exit 1; }
