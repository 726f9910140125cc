"""Who has a key to a `local` bucket. This is a stored format, kept in the volume of the bucket's server."""

import json
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tpi.formats.buckets import BucketKeys, Key
from tpi.providers.backings import as_bucket_keys

_NODES = "(nodes)"  # The holder of the key for a cluster's mounts and archive. No user can have this name.
_OF_THE_BUCKET = [
    "s3:GetBucketLocation",
    "s3:GetBucketVersioning",
    "s3:ListBucket",
    "s3:ListBucketMultipartUploads",
    "s3:ListBucketVersions",
]


def new_key() -> Key:
    return {"access_key_id": secrets.token_hex(10), "secret_access_key": secrets.token_hex(20)}


@dataclass
class Accounts:
    # The operators' key. A bucket from before there were accounts has none: all share its server's root key.
    owner: Key | None = None
    shared_with_a_leaver: bool = False
    # By cluster and holder, the newest first. There are several only while they are being changed.
    clusters: dict[str, dict[str, list[Key]]] = field(default_factory=dict)
    format: int = 1

    def admit(self, cluster: str, users: Sequence[str]) -> None:
        held = self.clusters.get(cluster, {})
        self.clusters[cluster] = {holder: held.get(holder) or [new_key()] for holder in (_NODES, *users)}

    def add_new_keys(self, cluster: str) -> None:
        for keys in self.clusters[cluster].values():
            keys.insert(0, new_key())

    def drop_old_keys(self, cluster: str) -> None:
        for keys in self.clusters.get(cluster, {}).values():
            del keys[1:]

    def of_cluster(self, cluster: str) -> BucketKeys:
        users = {holder: keys[0] for holder, keys in self.clusters[cluster].items()}
        keys = as_bucket_keys(users.pop(_NODES))
        keys["users"] = users
        return keys

    def _clusters_keys(self) -> Iterator[Key]:
        return (key for holders in self.clusters.values() for keys in holders.values() for key in keys)

    def users_json(self) -> str:
        """The gateway's own list."""
        roles = [(key, "user") for key in self._clusters_keys()]
        if self.owner:
            roles.append((self.owner, "admin"))
        accounts = (
            {"access": key["access_key_id"], "secret": key["secret_access_key"], "role": role} for key, role in roles
        )
        return json.dumps({"accessAccounts": {account["access"]: account for account in accounts}})

    def policy_json(self, bucket: str) -> str:
        """Clusters get the objects, and not the bucket's settings, with which a user could leave a way back in."""
        if not (holders := [key["access_key_id"] for key in self._clusters_keys()]):
            return "null"
        allow, arn = {"Effect": "Allow", "Principal": {"AWS": holders}}, f"arn:aws:s3:::{bucket}"
        statements = [
            allow | {"Action": _OF_THE_BUCKET, "Resource": arn},
            allow | {"Action": "s3:*", "Resource": f"{arn}/*"},
        ]
        return json.dumps({"Version": "2012-10-17", "Statement": statements})
