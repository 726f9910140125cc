## Runs a command again while another holds a lock. apt's own time-out covers neither its lists nor a plain dpkg.
patiently() {
  for _ in $(seq 450); do
    output=$("$@" 2>&1) && return
    case "$output" in *"ould not get lock"*|*"locked by"*|*"nable to lock"*) sleep 2;; *) break;; esac
  done
  echo "$output" >&2; return 1
}
apt_get() {
  patiently env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes \
    -o DPkg::Lock::Timeout=900 -o Dpkg::Options::=--force-confold "$@"
}
finish_killed_run() { patiently env DEBIAN_FRONTEND=noninteractive dpkg --force-confold --configure -a || true; }
present_packages() {
  dpkg-query --show --showformat='${db:Status-Status} ${Package}\n' | sed -n '/^not-installed/!s/.* //p' | sort -u
}
