## The file begins with the length and the text of "PROTOCOL_VERSION", and the number follows.
timeout 20 od -An -tu1 -j21 -N1 "${STATE}"/job_state 2>/dev/null | tr -d ' '
