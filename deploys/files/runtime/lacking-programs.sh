## Lists those of these programs that the machine lacks. Its own are neither replaced nor hidden.
# shellcheck disable=SC2086 # A list.
for name in ${NAMES}; do
  [ -L /usr/local/bin/"$name" ] || (PATH="${SYSTEM_PATH}"; command -v "$name" >/dev/null) || echo "$name"
done
