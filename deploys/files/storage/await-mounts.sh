#!/bin/sh
# Succeeds once all of this node's storage, or the named, is mounted.
# shellcheck disable=SC2046 # A list of names, which have no spaces.
[ $# -gt 0 ] || set -- $(ls "${SCRIPTS}" 2>/dev/null)
for name; do
  path=$(sed -n 's/^path=//p' "${SCRIPTS}/$name")
  end=$(($(date +%s) + 80))
  until grep -q " $path " /proc/self/mounts; do
    if [ "$(date +%s)" -ge $end ]; then
      echo "$path could not be mounted:"
      journalctl --unit="tpi-mount-$name" --lines=6 --output=cat --no-pager
      exit 1
    fi >&2
    sleep 0.1
  done
done
