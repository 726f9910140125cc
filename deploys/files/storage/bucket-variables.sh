## Someone with AWS or rclone settings of their own keeps them.
home=$(getent passwd "$(id -u)" | cut -d: -f6)
if [ -s "${SETTINGS}"/aws ]; then
  [ -n "${AWS_ACCESS_KEY_ID-}" ] || [ -e "$home/.aws/config" ] || [ -e "$home/.aws/credentials" ] ||
    offer AWS_CONFIG_FILE "${SETTINGS}"/aws
  [ -s "$home/.config/rclone/rclone.conf" ] || offer RCLONE_CONFIG "${SETTINGS}"/rclone
fi
