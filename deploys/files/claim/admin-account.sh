## This is part of machines' first boot. Where that is a resource's input, a change here may replace them.
id "${ADMIN}" >/dev/null 2>&1 || useradd --system --create-home --shell /bin/sh --password '*' "${ADMIN}"
# shellcheck disable=SC2016
echo '${ADMIN} ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/"${ADMIN}"
chmod 440 /etc/sudoers.d/"${ADMIN}"
install -d -m 755 /home/"${ADMIN}"/.ssh
printf %s "${KEYS}" > /home/"${ADMIN}"/.ssh/authorized_keys
