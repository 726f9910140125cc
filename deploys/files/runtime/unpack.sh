## The input is the runtime's archive, in base64. Nodes may race: each prepares its own copy, and the first to end wins.
new=$(mktemp -d "${RUNTIMES}"/.new.XXXXXX) && chmod 755 "$new" && base64 -d | tar -xzC "$new" &&
  python3 -m compileall -q -d "${FOLDER}" "$new" &&
  { mv -T "$new" "${FOLDER}" || rm -rf "$new"; } && [ -d "${FOLDER}" ]
