#!/bin/sh
## Stands in for uv, uvx and micromamba, whose names are links to it. The first use fetches the real program.
name=${0##*/}
case $name in
  micromamba) folder=micromamba-${MICROMAMBA_VERSION} ;;
  *) folder=uv-${UV_VERSION} ;;
esac
program=$HOME/${IN_HOME}/$folder-$(uname -m)/$name
# shellcheck disable=SC2086 # A command.
[ -x "$program" ] || program=$(${TPI_NODE} program "$name" </dev/null) || exit 127
exec "$program" "$@"
