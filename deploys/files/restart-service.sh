systemctl reset-failed "${SERVICE}" 2>/dev/null
systemctl restart "${SERVICE}" || { journalctl --unit="${SERVICE}" --lines=8 --output=cat --no-pager >&2; false; }
