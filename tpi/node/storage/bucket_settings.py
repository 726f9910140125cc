"""Writing a node's settings for its buckets, from their list and the keys on the state volume. Runs as root.

No settings hold a key. They name a script that prints the caller's own, and that clients run again every few seconds,
so a key can change under a running program or mount.
"""

import grp
import json
import os
import pwd
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TypedDict

from tpi.errors import TpiError
from tpi.files import locked, read_or_empty, write_atomic, write_if_changed
from tpi.formats import layout, parsing
from tpi.formats.buckets import (
    BucketKeys,
    ClusterBucket,
    Key,
    KeyedMountReply,
    KeyedMountRequest,
    ProcessCredentials,
    ReplaceKeysReply,
    ReplaceKeysRequest,
)
from tpi.node.storage import bucket_uploads, s3_settings

MOUNT_CONFIGS = layout.S3 / "mounts"
USER_CONFIGS = layout.S3 / "users"
KEYS = layout.S3 / "keys"  # BUCKET.UID, which root owns, and only that user's group can read.
SCRIPT = layout.S3 / "current-key"
RCLONE_PROFILES = layout.S3 / "rclone-profiles"
# The UUID of each bucket whose mount an earlier tpi started, with a key that it keeps until it is renewed.
KEYED_MOUNTS = Path("/run/tpi-keyed-mounts")

KEY_CACHED_FOR = 10  # Seconds for which a client goes on with the key that it has.
_BOTO_RENEWS_EARLY_BY = 900


class _KeysFile(TypedDict, total=False):
    """Any JSON file in `layout.KEYS`. Those of the archive and the backups name their bucket."""

    uuid: str


def _script() -> str:
    """The script that prints the caller's key to bucket $1, to expire in $2 seconds.

    It is bash alone, since a job's image may have nothing else. In a user namespace, $UID is not the user's.
    """
    return f"""\
export TZ=UTC0
for file in "{KEYS}/$1.$UID" "{KEYS}/$1".*; do
  [ -r "$file" ] || continue
  read -r key < "$file"
  printf -v now '%(%s)T' -1
  printf '%s, "Expiration": "%(%Y-%m-%dT%H:%M:%SZ)T"}}\\n' "${{key%?}}" $((now + $2))
  exit
done
echo "This account has no key to the bucket '$1'." >&2
exit 1
"""


def _credential_process(bucket: ClusterBucket, seconds: int) -> str:
    """The command that runs the script. With -p, bash reads no $BASH_ENV, which may print things."""
    return f"bash -p {SCRIPT} {bucket['id']} {seconds}"


def _credentials(key: Key) -> ProcessCredentials:
    return {"Version": 1, "AccessKeyId": key["access_key_id"], "SecretAccessKey": key["secret_access_key"]}


def private_key(use: str) -> str:
    """What the `credential_process` of root's rclone prints. `use` is "archive" or "backup"."""
    file = layout.KEYS / f"{use}.json"
    credentials = _credentials(parsing.loads(Key, file.read_bytes(), file))
    credentials["Expiration"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + KEY_CACHED_FOR))
    return json.dumps(credentials)


def _key_holders(bucket: ClusterBucket, keys: BucketKeys) -> Iterator[tuple[int, int, Key]]:
    """The UID, GID and key of each who gets one. Users share the nodes' key if the server has none for them."""
    nodes_key = parsing.checked(Key, keys, f"The key to '{bucket['id']}'")
    yield 0, 0, nodes_key
    if bucket["read_only"]:  # With a key, anyone could write to it.
        return
    members = grp.getgrgid(layout.USERS_GID).gr_mem
    for account in pwd.getpwall():
        key = keys["users"].get(account.pw_name) if "users" in keys else nodes_key
        if key and account.pw_name in members:
            yield account.pw_uid, account.pw_gid, key


def _write_key_files(bucket: ClusterBucket, keys: BucketKeys) -> list[Path]:
    """Give each holder a file in KEYS, and return their paths."""
    paths = []
    for uid, gid, key in _key_holders(bucket, keys):
        path, draft = KEYS / f"{bucket['id']}.{uid}", KEYS / ".new"
        line = json.dumps(_credentials(key)) + "\n"
        if read_or_empty(path) != line:
            write_atomic(draft, line, mode=0o440 if uid else 0o400)
            os.chown(draft, 0, gid)
            draft.replace(path)
        paths.append(path)
    return paths


def _write_mount_config(bucket: ClusterBucket) -> Path:
    path = MOUNT_CONFIGS / bucket["id"]
    if "secret_access_key" in read_or_empty(path):
        KEYED_MOUNTS.mkdir(exist_ok=True)
        (KEYED_MOUNTS / bucket["uuid"]).touch()
    write_if_changed(path, s3_settings.rclone_remote(bucket), mode=0o600)
    return path


def _write_rclone_profiles(buckets: list[ClusterBucket]) -> None:
    """rclone takes a `credential_process` only from an AWS config file. Unlike boto3, it does not renew early."""
    profiles = []
    for bucket in buckets:
        if "process" in bucket:
            for_rclone = bucket.copy()
            for_rclone["process"] = _credential_process(bucket, KEY_CACHED_FOR)
            profiles.append(s3_settings.aws_profile(for_rclone, bucket["id"]))
    write_if_changed(RCLONE_PROFILES, "".join(profiles))


def _write_user_configs(buckets: list[ClusterBucket]) -> None:
    """For users' own boto3 and rclone. They get no key to a read-only bucket."""
    usable = [bucket for bucket in buckets if not (bucket["read_only"] and "process" in bucket)]
    profiles = {"default": usable[0]} if usable else {}
    profiles |= {bucket["id"]: bucket for bucket in usable}
    write_if_changed(USER_CONFIGS / "aws", "".join(s3_settings.aws_profile(b, name) for name, b in profiles.items()))
    write_if_changed(USER_CONFIGS / "rclone", "".join(map(s3_settings.rclone_remote, usable)))


def apply() -> None:
    """Bring this node's settings and key files in line with its list of buckets and their keys."""
    MOUNT_CONFIGS.mkdir(mode=0o700, exist_ok=True)
    for folder in (USER_CONFIGS, KEYS):
        folder.mkdir(mode=0o750, exist_ok=True)
        os.chown(folder, 0, layout.USERS_GID)
    with locked(MOUNT_CONFIGS / ".lock"):  # Both the deploys and the node daemon do this.
        _apply(parsing.loads(list[ClusterBucket], layout.BUCKETS.read_bytes(), layout.BUCKETS))


def _apply(wanted: list[ClusterBucket]) -> None:
    buckets: list[ClusterBucket] = []
    written: list[Path] = []
    for bucket in wanted:
        keys = parsing.read(BucketKeys, layout.STORAGE_KEYS / f"{bucket['uuid']}.json")
        if keys is None:
            raise TpiError(f"This cluster has no keys for storage '{bucket['id']}'. Detach it, and attach it again.")
        if "access_key_id" in keys:
            written += _write_key_files(bucket, keys)
            process = _credential_process(bucket, KEY_CACHED_FOR + _BOTO_RENEWS_EARLY_BY)
            buckets.append({**bucket, "process": process, "profiles": str(RCLONE_PROFILES)})
        else:
            buckets.append({**bucket, **keys})

    write_if_changed(SCRIPT, _script())
    _write_rclone_profiles(buckets)
    written += map(_write_mount_config, buckets)
    for path in {*MOUNT_CONFIGS.glob("[!.]*"), *KEYS.iterdir()} - {*written}:
        path.unlink()
    _write_user_configs(buckets)


def replace_keys(request: ReplaceKeysRequest) -> ReplaceKeysReply:
    """Store a bucket's new keys on the state volume, from which each node's daemon takes them."""
    uuid, changed = request["uuid"], False
    private = [path for path in layout.KEYS.glob("*.json") if _bucket_named_in(path) == uuid]
    for path in (*layout.STORAGE_KEYS.glob(f"{uuid}.json"), *private):
        old = parsing.loads(BucketKeys, path.read_bytes(), path)
        if (new := old | request["keys"]) != old:
            write_atomic(path, json.dumps(new, sort_keys=True), mode=0o600)
            changed = True
    return {"changed": changed}


def _bucket_named_in(path: Path) -> str | None:
    return parsing.loads(_KeysFile, path.read_bytes(), path).get("uuid")


def has_a_keyed_mount(request: KeyedMountRequest) -> KeyedMountReply:
    """Whether this bucket's mount is one of KEYED_MOUNTS, and so cannot take a new key."""
    return {"found": (KEYED_MOUNTS / request["uuid"]).exists()}


class KeyWatcher:
    """The node daemon's duty of taking over keys that have changed, also while its node was off."""

    def __init__(self) -> None:
        self._applied: list[str] = []

    def attend(self, _: object) -> float:
        """Gives the seconds until this should be called again."""
        files = [layout.STORAGE_KEYS / f"{bucket['uuid']}.json" for bucket in bucket_uploads.attached_buckets()]
        keys = list(map(read_or_empty, files))
        if keys != self._applied:
            apply()
            self._applied = keys
        return 2
