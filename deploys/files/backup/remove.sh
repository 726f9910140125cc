systemctl disable --quiet --now tpi-backup.timer
systemctl stop 'tpi-backup*'
rm -rf "${TIMER}" "${SERVICE}" "${KEYS}"/backup.* "${CACHE}" && systemctl daemon-reload
