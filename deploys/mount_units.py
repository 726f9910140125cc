"""The text of the services that mount storage.

A service, unlike a line in fstab, cannot hang a boot, and tries again until its server is back.
"""

import re
from typing import NamedTuple

from tpi.deploys.providers import kubernetes_units
from tpi.formats import layout, storage_descriptor
from tpi.formats.storage_descriptor import Storage
from tpi.node import PROTOCOL
from tpi.node.storage import bucket_settings

SCRIPTS = layout.MOUNT_SCRIPTS
STATE = "state"
AWAIT = "/usr/local/lib/tpi/await-mounts"
S3_PORT = 7071  # Of a `local` bucket's server.
IF_IT_ANSWERS = "timeout --verbose --signal=KILL 60"  # Before a command that a dead NFS server would hold up for ever.

_NFS = "hard,retry=0,nosuid,nodev"  # `hard`: a server that restarts delays a write, and never fails it.
# Workers and the login node tell each other of jobs through small files, and must not wait a minute to see them.
_STATE_NFS = "hard,retry=0,lookupcache=positive,actimeo=3"
EFS_OPTIONS = "nfsvers=4.1,rsize=1048576,wsize=1048576,timeo=600,retrans=2,noresvport"

AWAIT_SCRIPT = f"""\
#!/bin/sh
# Succeeds once all of this node's storage, or the named, is mounted.
[ $# -gt 0 ] || set -- $(ls {SCRIPTS} 2>/dev/null)
for name; do
  path=$(sed -n 's/^path=//p' "{SCRIPTS}/$name")
  end=$(($(date +%s) + 80))
  until grep -q " $path " /proc/self/mounts; do
    if [ "$(date +%s)" -ge $end ]; then
      echo "$path could not be mounted:"
      journalctl --unit="tpi-mount-$name" --lines=6 --output=cat --no-pager
      exit 1
    fi >&2
    sleep 0.1
  done
done
"""


class Mount(NamedTuple):
    name: str
    path: str
    command: str
    settings: str = ""  # More lines for its unit.

    @property
    def service(self) -> str:
        return f"tpi-mount-{self.name}"

    def script(self) -> str:
        """Nobody can write to the bare mount point, where files would fill the node's disk and be hidden later."""
        return f"""\
#!/bin/sh
set -e
path={self.path}
if grep -q " $path fuse" /proc/self/mounts; then umount --lazy "$path"; fi
if grep -q " $path " /proc/self/mounts; then exit; fi
mkdir -p "$path"
[ "$(stat -c %a "$path")" = 0 ] || chmod 00000 "$path"
chattr +i "$path" 2>/dev/null || true
{self.command}
"""

    def unit(self) -> str:
        return f"""\
[Unit]
Description=tpi's mount of {self.path}
Wants=network-online.target
After=network-online.target nfs-server.service
Before=slurmd.service
StartLimitIntervalSec=0

[Service]
ExecStart={SCRIPTS}/{self.name}
ExecStopPost=-/bin/umount --quiet --lazy {self.path}
RemainAfterExit=yes
Restart=on-failure
RestartSec=2

[Install]
WantedBy=multi-user.target
{self.settings}"""


def _nfs(server: str, path: str, options: str) -> str:
    return f'exec mount -t nfs -o {options} {f"[{server}]" if ":" in server else server}:{path} "$path"'


def of_state(server: str, efs: bool) -> Mount:
    path, options = ("/", EFS_OPTIONS) if efs else (str(layout.STATE), "vers=4")
    return Mount(STATE, str(layout.STATE), _nfs(server, path, f"{options},{_STATE_NFS}"))


def service_of(storage: Storage) -> str:
    return f"tpi-mount-{storage.type}-{storage.id}"


def of_storage(storage: Storage, node: str, is_a_pod: bool) -> Mount:
    name = f"{storage.type}-{storage.id}"
    site, mode = storage.site, "ro" if storage.read_only else "rw"
    # A new pod has none of the last one's caches.
    cache = f"install -d -m 750 -g {layout.USERS_GID} {layout.BUCKET_CACHE}\n" if is_a_pod else ""
    if storage.backing in (storage_descriptor.VOLUME, storage_descriptor.CLAIM):
        command = f'mount --bind {layout.HUB}/{storage.uuid} "$path"\nmount -o remount,bind,nosuid,nodev,{mode} "$path"'
    elif storage.type == "shared":
        command = _nfs(site["server"], site["path"], ",".join(filter(None, [_NFS, site.get("options"), mode])))
    elif not storage.read_only:
        command = f"{cache}exec {layout.COMMAND} {PROTOCOL} mount-bucket {storage.uuid} {node}" + " pod" * is_a_pod
        stops = f"TimeoutStopSec={kubernetes_units.PARKED_WITHIN}\n" * is_a_pod
        settings = f"\n[Unit]\nAfter=remote-fs.target tpi-mount-{STATE}.service\n\n[Service]\nKillMode=mixed\n{stops}"
        return Mount(name, storage.path, command, settings)
    else:
        command = (
            f'{cache}exec rclone mount {storage.id}:{site["bucket"]} "$path" '
            f"--config {bucket_settings.FOR_MOUNTS}/{storage.id} "
            f"--cache-dir {layout.BUCKET_CACHE}/{storage.uuid} --allow-other --default-permissions "
            f"--gid {layout.USERS_GID} --umask 007 --use-server-modtime --dir-cache-time 2s "
            "--vfs-cache-mode writes --vfs-write-back 0s --vfs-cache-max-age 1m --read-only"
        )
    return Mount(name, storage.path, command)


def server_alias(storage: Storage) -> str:
    """What nodes call the container that serves a `local` bucket."""
    return f"s3-{storage.uuid[:8]}"


def bucket(storage: Storage) -> dict[str, object]:
    """An entry of layout.BUCKETS."""
    embedded = f"http://{server_alias(storage)}:{S3_PORT}" if storage.backing == storage_descriptor.SERVER else None
    return {
        "id": storage.id,
        "uuid": storage.uuid,
        "read_only": storage.read_only,
        "bucket": storage.site["bucket"],
        "region": storage.site["region"],
        "endpoint": embedded or storage.site.get("endpoint"),
    }


def variable_part(storage: str) -> str:
    return re.sub(r"\W", "_", storage).upper()


def remove(names: str, *, force: bool = False) -> str:
    """Shell that takes away the mounts whose names the words `names` expand to. Unless forced, not a busy one."""
    umount = f"{IF_IT_ANSWERS} umount --no-canonicalize" + " --force --lazy" * force
    return f"""for name in {names}; do
  path=$(sed -n 's/^path=//p' "{SCRIPTS}/$name")
  if grep -q " $path " /proc/self/mounts; then {umount} "$path" || exit; fi
  systemctl disable --quiet --now "tpi-mount-$name" || true
  chattr -i "$path" 2>/dev/null || true
  rmdir "$path" 2>/dev/null || true
  rm -f "/etc/systemd/system/tpi-mount-$name.service" "{SCRIPTS}/$name" "{layout.STAMPS}/tpi-mount-$name"
done"""
