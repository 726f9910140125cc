# shellcheck disable=SC2154 # This ends mount.sh, which sets `path`.
exec rclone mount "${REMOTE}" "$path" --config "${CONFIG}" --cache-dir "${CACHE}" --allow-other --default-permissions --gid "${USERS_GID}" --umask 007 --use-server-modtime --dir-cache-time 2s --vfs-cache-mode writes --vfs-write-back 0s --vfs-cache-max-age 1m --read-only
