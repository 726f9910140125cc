"""Writing a node's settings for its buckets, from their list and the keys on the state volume. Runs as root."""

import os

from tpi.errors import TpiError
from tpi.files import read_json, write_if_changed
from tpi.node import layout, s3_settings

FOR_MOUNTS = layout.S3 / "mounts"
FOR_PEOPLE = layout.S3 / "users"


def apply() -> None:
    FOR_MOUNTS.mkdir(mode=0o700, exist_ok=True)
    FOR_PEOPLE.mkdir(mode=0o750, exist_ok=True)
    os.chown(FOR_PEOPLE, 0, layout.USERS_GID)
    wanted, shared = read_json(layout.BUCKETS), []
    for bucket in wanted:
        keys = read_json(layout.STORAGE_KEYS / f"{bucket['uuid']}.json")
        if keys is None:
            raise TpiError(f"This cluster has no keys for storage '{bucket['id']}'. Detach it, and attach it again.")
        write_if_changed(FOR_MOUNTS / bucket["id"], s3_settings.rclone_remote(bucket | keys), mode=0o600)
        if not (bucket["read_only"] and "access_key_id" in keys):  # With its keys, anyone could write to it.
            shared.append(bucket | keys)
    for path in FOR_MOUNTS.iterdir():
        if path.name not in [bucket["id"] for bucket in wanted]:
            path.unlink()

    profiles = ({"default": shared[0]} if shared else {}) | {bucket["id"]: bucket for bucket in shared}
    write_if_changed(FOR_PEOPLE / "aws", "".join(s3_settings.aws_profile(b, name) for name, b in profiles.items()))
    write_if_changed(FOR_PEOPLE / "rclone", "".join(map(s3_settings.rclone_remote, shared)))


def main(arguments: list[str]) -> None:
    apply()
