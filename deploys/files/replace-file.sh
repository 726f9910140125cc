## Replaces a file with the input, in one step. Until it has its mode, only root can read it.
{ [ -d "${FOLDER}" ] || mkdir -p "${FOLDER}"; } && new=$(mktemp "${FOLDER}"/.tpi.XXXXXX) &&
  cat > "$new" && chmod "${MODE}" "$new" && mv -T "$new" "${DEST}"
