#!/bin/sh
exec /usr/bin/python3 -I -S -X utf8 "${CURRENT}"/main.py "$@"
