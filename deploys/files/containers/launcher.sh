#!/bin/bash -p
## Not sh, which would drop the variables whose names have a dash. Nor tpi-node, which is a script for sh.
exec /usr/bin/python3 -I -S -X utf8 "${CURRENT}"/main.py "${PROTOCOL}" container "$@"
