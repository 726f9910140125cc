## Begins the shell that runs all of a node's commands. After each, `reply` prints its status, the sizes of its output
## and of its errors, and then both.
umask 022; cd / || exit; export LC_ALL=C.UTF-8
work=$(mktemp -d) || exit; trap 'rm -rf "$work"' EXIT
# shellcheck disable=SC2046 # Both sizes go on one line.
reply() { code=$?; echo "$code" $(stat -c %s "$work/out" "$work/err"); cat "$work/out" "$work/err"; }
printf '\ntpi-ready\n'
