systemctl enable --quiet --now tpi-hidepid && systemctl try-reload-or-restart dbus &&
  { ! systemctl is-active --quiet polkit || systemctl restart polkit; }
