"""How each kind of storage is mounted.

Each mount is a service. Unlike a line in fstab, that cannot hang a boot, and tries again until its server is back.
A change to a mount's command mounts it anew, under running jobs.
"""

import re
from typing import NamedTuple

from tpi.deploys import assets, locations
from tpi.formats import layout, storage_descriptor
from tpi.formats.buckets import ClusterBucket
from tpi.formats.storage_descriptor import Storage
from tpi.node.storage import bucket_settings

SCRIPTS = layout.MOUNT_SCRIPTS
STATE = "state"  # The name of the state volume's mount.
AWAIT = f"{locations.SCRIPTS}/await-mounts"
S3_PORT = 7071  # Of a bucket's server that tpi runs.
IF_IT_ANSWERS = "timeout --verbose --signal=KILL 60"  # Before a command that a dead NFS server would hold up for ever.
MAKE_BUCKET_CACHE = f"install -d -m 750 -g {layout.USERS_GID} {layout.BUCKET_CACHE}"

_NFS = "hard,retry=0,nosuid,nodev"  # `hard`: a server that restarts delays a write, and never fails it.
# Workers and the login node tell each other of jobs through small files, and must not wait a minute to see them.
_STATE_NFS = "hard,retry=0,lookupcache=positive,actimeo=3"
EFS_OPTIONS = "nfsvers=4.1,rsize=1048576,wsize=1048576,timeo=600,retrans=2,noresvport"


class Mount(NamedTuple):
    name: str
    path: str
    command: str  # Shell that mounts it on "$path".
    uploads: bool = False  # It is a writable bucket's, which may have files to send as it stops.

    @property
    def service(self) -> str:
        return f"tpi-mount-{self.name}"


def state_mount(server: str, efs: bool) -> Mount:
    """The mount of the state volume, on a node that has it from an NFS server."""
    path, options = ("/", EFS_OPTIONS) if efs else (str(layout.STATE), "vers=4")
    return Mount(STATE, str(layout.STATE), _nfs(server, path, f"{options},{_STATE_NFS}"))


def storage_mount(storage: Storage, node: str, is_ephemeral: bool) -> Mount:
    """The mount of attached storage. A node that `is_ephemeral` starts with an empty disk each time."""
    name = f"{storage.type}-{storage.id}"
    site, mode = storage.site, "ro" if storage.read_only else "rw"
    if uses_nfs(storage):
        options = ",".join(filter(None, [_NFS, site.get("options"), mode]))
        return Mount(name, storage.path, _nfs(site["server"], site["path"], options))
    if storage.type == "shared":
        command = assets.shell("storage/mount-volume.sh", SOURCE=layout.HUB / storage.uuid, MODE=mode)
        return Mount(name, storage.path, command.rstrip())

    if storage.read_only:
        command = assets.shell(
            "storage/mount-read-only-bucket.sh",
            REMOTE=f"{storage.id}:{site['bucket']}",
            CONFIG=f"{bucket_settings.MOUNT_CONFIGS}/{storage.id}",
            CACHE=layout.BUCKET_CACHE / storage.uuid,
            USERS_GID=layout.USERS_GID,
        ).rstrip()
    else:
        command = f"exec {locations.TPI_NODE} mount-bucket {storage.uuid} {node}"
        if is_ephemeral:
            command += " pod"  # What it has yet to upload as it stops goes to the state volume.
    if is_ephemeral:
        command = f"{MAKE_BUCKET_CACHE}\n{command}"
    return Mount(name, storage.path, command, uploads=not storage.read_only)


def uses_nfs(storage: Storage) -> bool:
    """Whether the node mounts it from a server. Other volumes are handed to a container, in `layout.HUB`."""
    return storage.type == "shared" and storage.backing not in (storage_descriptor.VOLUME, storage_descriptor.CLAIM)


def _nfs(server: str, path: str, options: str) -> str:
    host = f"[{server}]" if ":" in server else server
    return f'exec mount -t nfs -o {options} {host}:{path} "$path"'


def service_of(storage: Storage) -> str:
    return f"tpi-mount-{storage.type}-{storage.id}"


def server_alias(storage: Storage) -> str:
    """What nodes call a bucket's server that tpi runs."""
    return f"s3-{storage.uuid[:8]}"


def bucket_entry(storage: Storage) -> ClusterBucket:
    """An entry of layout.BUCKETS."""
    endpoint = storage.site.get("endpoint")
    if storage.backing == storage_descriptor.SERVER:
        endpoint = f"http://{server_alias(storage)}:{S3_PORT}"
    return {
        "id": storage.id,
        "uuid": storage.uuid,
        "read_only": storage.read_only,
        "bucket": storage.site["bucket"],
        "region": storage.site["region"],
        "endpoint": endpoint,
    }


def variable_part(storage: str) -> str:
    """A storage's id, as it is written in the name of an environment variable."""
    return re.sub(r"\W", "_", storage).upper()


def remove(names: str, *, force: bool = False) -> str:
    """Shell that takes away the mounts whose names the words `names` expand to. Unless forced, not a busy one."""
    umount = f"{IF_IT_ANSWERS} umount --no-canonicalize"
    if force:
        umount += " --force --lazy"
    return assets.shell("storage/remove-mounts.sh", NAMES=names, UMOUNT=umount, SCRIPTS=SCRIPTS, STAMPS=layout.STAMPS)
