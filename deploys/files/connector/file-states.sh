## Prints a line for each path that exists, and the SHA-1 of each regular file of those that are to be hashed.
format='%n\tuser=%U group=%G mode=%A atime=%X mtime=%Y ctime=%Z size=%s %N\n'
# shellcheck disable=SC2086 # A list.
stat --printf="$format" -- ${PATHS} 2>/dev/null
set --
for path in ${HASHED}; do [ ! -f "$path" ] || set -- "$@" "$path"; done
[ $# = 0 ] || sha1sum -- "$@" || true
