## Replaces a file with the input, in one step. One that exists keeps its owner and its mode.
dest="${DEST}"
new=$(mktemp "$(dirname "$dest")/.tpi.XXXXXX") && cat > "$new" && chmod 644 "$new" &&
  { [ ! -e "$dest" ] || { chown --reference="$dest" "$new"; chmod --reference="$dest" "$new"; }; } &&
  mv -T "$new" "$dest"
