# shellcheck disable=SC2154 # This ends mount.sh, which sets `path`.
mount --bind "${SOURCE}" "$path"
mount -o remount,bind,nosuid,nodev,"${MODE}" "$path"
