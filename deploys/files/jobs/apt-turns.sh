#!/bin/sh
## Stands before apt, apt-get and dpkg. When a job has root change packages, it waits for its turn, mends what a
## canceled job left, and asks nothing. Anyone else, tpi's deploys included, gets the real program as it is.
name=${0##*/} real=/usr/bin/${0##*/} rest=$PATH:
while [ -n "$rest" ]; do
  next=${rest%%:*}/$name rest=${rest#*:}
  # shellcheck disable=SC3013 # dash has -ef.
  if [ -f "$next" ] && [ -x "$next" ] && ! [ "$next" -ef "$0" ]; then real=$next; break; fi
done

changes_packages() {
  for word; do
    case $name:$word in
      apt*:update|apt*:*install|apt*:*upgrade|apt*:build-dep|apt*:satisfy) return 0;;
      apt*:*remove|apt*:*purge|apt*:*clean) return 0;;
      dpkg:-[irP]|dpkg:--install|dpkg:--unpack|dpkg:--configure|dpkg:--remove|dpkg:--purge) return 0;;
    esac
  done
  return 1
}
## A package's own scripts call dpkg too, within the turn.
if [ -n "$TPI_HAS_APT" ] || ! changes_packages "$@" || [ "$(id -u)" != 0 ] || ! grep -qs '/job_[0-9]' /proc/self/cgroup
then exec "$real" "$@"; fi

## Ubuntu's needrestart would restart the node's services, Slurm among them.
export TPI_HAS_APT=1 DEBIAN_FRONTEND="${DEBIAN_FRONTEND:-noninteractive}" NEEDRESTART_SUSPEND=1 LANGUAGE=C
said=
say_once() { [ -n "$said" ] || echo "tpi: waiting for another installation on this node." >&2; said=1; }

## Again while a lock is held by someone who takes no turn. apt's own time-out covers neither its lists nor dpkg.
patiently() {
  while "$@" 2>"${LOCK}"/errors 9>&-; code=$?; [ "$code" != 0 ]; do
    grep -qE '^(E: Could not get lock|dpkg: error: .* locked by)' "${LOCK}"/errors || break
    say_once; sleep 2
  done
  cat "${LOCK}"/errors >&2
  return "$code"
}
is_broken() {
  [ -n "$(ls /var/lib/dpkg/updates)" ] ||
    dpkg-query --show --showformat='${db:Status-Abbrev}\n' | grep -qE '^.[HUFWt]|^..R'
}

## Others could hold the lock for ever if they could open it.
install -d -m 700 "${LOCK}" && exec 9>>"${LOCK}"/turn || exit
## In short waits, so that a job that is canceled leaves none behind.
while :; do
  flock --wait 1 --conflict-exit-code 75 9
  case $? in 0) break;; 75) say_once;; *) exit 1;; esac
done
## A dpkg that outlives its job's shell still writes to the last file.
rm -f "${LOCK}"/errors

if [ "$name" = dpkg ]; then patiently "$real" --force-confold "$@"; exit; fi
if is_broken; then
  echo "tpi: finishing an installation that was cut off on this node." >&2
  patiently dpkg --force-confold --configure -a >&2 </dev/null
  ! is_broken ||
    patiently apt-get -qq --no-remove -o Dpkg::Options::=--force-confold --fix-broken install >&2 </dev/null
fi
patiently "$real" -o Dpkg::Options::=--force-confold "$@"
