"""How a bucket is reached: its settings, its keys, and the requests that change those keys on a cluster."""

from typing import NotRequired, TypedDict


class Key(TypedDict):
    access_key_id: str
    secret_access_key: str


class BucketKeys(TypedDict, total=False):
    """What a cluster has in `layout.STORAGE_KEYS`/UUID.json. It is empty for a bucket that anyone may read."""

    access_key_id: str  # These two are the nodes' own key.
    secret_access_key: str
    users: dict[str, Key]  # Each user's own, if the server has such. Otherwise users share the nodes' key.
    role: str  # In place of a key: the machine's own cloud credentials reach the bucket.


class BucketSettings(BucketKeys):
    """All that boto3 or rclone needs to reach a bucket."""

    id: str  # The storage's id, which also names the profile and the remote.
    bucket: str
    region: str
    endpoint: NotRequired[str | None]  # None is Amazon's.
    # On a node, in place of a key:
    process: NotRequired[str]  # The command that prints the key.
    profiles: NotRequired[str]  # The path of the AWS config file in which rclone finds that command.


class ClusterBucket(BucketSettings):
    """An entry of `layout.BUCKETS`, which has no keys. With them, `layout.ARCHIVE_KEYS` or `layout.BACKUP_KEYS`."""

    uuid: str
    read_only: bool


class ProcessCredentials(TypedDict):
    """What an AWS `credential_process` prints."""

    Version: int
    AccessKeyId: str
    SecretAccessKey: str
    Expiration: NotRequired[str]


class ReplaceKeysRequest(TypedDict):
    """`replace-keys`, to root on the login node."""

    uuid: str
    keys: BucketKeys


class ReplaceKeysReply(TypedDict):
    changed: bool


class KeyedMountRequest(TypedDict):
    """`keyed-mount`: whether an earlier tpi's mount of this bucket still runs, which cannot take another key."""

    uuid: str


class KeyedMountReply(TypedDict):
    found: bool
