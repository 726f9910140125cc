## The controller writes this file each time that it has started, and its other state only minutes later.
timeout 20 od -An -tu1 -N1 "${STATE}"/last_config_lite 2>/dev/null | tr -d ' '
