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
from typing import Any

from tpi.errors import TpiError
from tpi.files import locked, read_json, read_or_nothing, write_atomic, write_if_changed
from tpi.formats import layout
from tpi.node.storage import s3_settings
from tpi.node.storage.s3_settings import Bucket

FOR_MOUNTS = layout.S3 / "mounts"
FOR_PEOPLE = layout.S3 / "users"
KEYS = layout.S3 / "keys"  # BUCKET.UID, which root owns, and only that user's group can read.
SCRIPT = layout.S3 / "current-key"
RCLONE_PROFILES = layout.S3 / "rclone-profiles"
# The UUID of each bucket whose mount an earlier tpi started, with a key that it keeps until it is renewed.
KEYED_MOUNTS = Path("/run/tpi-keyed-mounts")

KEPT_FOR = 10  # Seconds for which a client goes on with the key that it has.
_BOTO_RENEWS_EARLY_BY = 900


def _script() -> str:
    """Bash alone, since a job's image may have nothing else. In a user namespace, $UID is not the user's."""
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


def _process(bucket: Bucket, seconds: int) -> str:
    """With -p, bash reads no $BASH_ENV, which may print things."""
    return f"bash -p {SCRIPT} {bucket['id']} {seconds}"


def _for_clients(key: dict[str, str], **more: str) -> str:
    """What a `credential_process` prints."""
    return json.dumps(
        {"Version": 1, "AccessKeyId": key["access_key_id"], "SecretAccessKey": key["secret_access_key"], **more}
    )


def private_key(use: str) -> str:
    """For root's rclone, to the archive or the backups."""
    expires = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + KEPT_FOR))
    return _for_clients(read_json(layout.KEYS / f"{use}.json"), Expiration=expires)


def _holders(bucket: Bucket, keys: dict[str, Any]) -> Iterator[tuple[int, int, dict[str, str]]]:
    """The UID, GID and key of each. Users share the nodes' key only if the server has none of their own."""
    yield 0, 0, keys
    if bucket["read_only"]:  # With a key, anyone could write to it.
        return
    members = grp.getgrgid(layout.USERS_GID).gr_mem
    for account in pwd.getpwall():
        key = keys["users"].get(account.pw_name) if "users" in keys else keys
        if key and account.pw_name in members:
            yield account.pw_uid, account.pw_gid, key


def _hand_out(bucket: Bucket, keys: dict[str, Any]) -> Iterator[Path]:
    for uid, gid, key in _holders(bucket, keys):
        path, draft = KEYS / f"{bucket['id']}.{uid}", KEYS / ".new"
        line = _for_clients(key)
        if read_or_nothing(path) != f"{line}\n":
            write_atomic(draft, f"{line}\n", mode=0o440 if uid else 0o400)
            os.chown(draft, 0, gid)
            draft.replace(path)
        yield path


def _configure_mount(bucket: Bucket) -> Path:
    path: Path = FOR_MOUNTS / bucket["id"]
    if "secret_access_key" in read_or_nothing(path):
        KEYED_MOUNTS.mkdir(exist_ok=True)
        (KEYED_MOUNTS / bucket["uuid"]).touch()
    write_if_changed(path, s3_settings.rclone_remote(bucket), mode=0o600)
    return path


def apply() -> None:
    FOR_MOUNTS.mkdir(mode=0o700, exist_ok=True)
    for folder in (FOR_PEOPLE, KEYS):
        folder.mkdir(mode=0o750, exist_ok=True)
        os.chown(folder, 0, layout.USERS_GID)
    with locked(FOR_MOUNTS / ".lock"):  # The steward does this too.
        _apply(read_json(layout.BUCKETS))


def _apply(wanted: list[Bucket]) -> None:
    buckets, written = [], list[Path]()
    for bucket in wanted:
        keys = read_json(layout.STORAGE_KEYS / f"{bucket['uuid']}.json")
        if keys is None:
            raise TpiError(f"This cluster has no keys for storage '{bucket['id']}'. Detach it, and attach it again.")
        if "access_key_id" in keys:
            written += _hand_out(bucket, keys)
            keys = {"process": _process(bucket, KEPT_FOR + _BOTO_RENEWS_EARLY_BY), "profiles": RCLONE_PROFILES}
        buckets.append(bucket | keys)

    write_if_changed(SCRIPT, _script())
    keyed = (each | {"process": _process(each, KEPT_FOR)} for each in buckets if "process" in each)
    write_if_changed(RCLONE_PROFILES, "".join(s3_settings.aws_profile(each, each["id"]) for each in keyed))
    written += map(_configure_mount, buckets)
    for path in {*FOR_MOUNTS.glob("[!.]*"), *KEYS.iterdir()} - {*written}:
        path.unlink()

    shared = [each for each in buckets if not (each["read_only"] and "process" in each)]
    profiles = ({"default": shared[0]} if shared else {}) | {bucket["id"]: bucket for bucket in shared}
    write_if_changed(FOR_PEOPLE / "aws", "".join(s3_settings.aws_profile(b, name) for name, b in profiles.items()))
    write_if_changed(FOR_PEOPLE / "rclone", "".join(map(s3_settings.rclone_remote, shared)))


def replace_keys(request: dict[str, Any]) -> dict[str, Any]:
    """On the login node, for `tpi storage rekey`. Each node's steward takes them from the state volume."""
    uuid, keys, changed = request["uuid"], request["keys"], False
    private = (path for path in layout.KEYS.glob("*.json") if read_json(path).get("uuid") == uuid)  # As the archive's.
    for path in (*layout.STORAGE_KEYS.glob(f"{uuid}.json"), *private):
        if (found := read_json(path)) | keys != found:
            write_atomic(path, json.dumps(found | keys, sort_keys=True), mode=0o600)
            changed = True
    return {"changed": changed}


def has_a_keyed_mount(request: dict[str, Any]) -> dict[str, Any]:
    return {"found": (KEYED_MOUNTS / request["uuid"]).exists()}


class Watch:
    """The steward's duty of taking over keys that have changed, also while its node was off."""

    def __init__(self) -> None:
        self._seen: list[str] = []

    def attend(self, _: object) -> float:
        uuids = [bucket["uuid"] for bucket in read_json(layout.BUCKETS) or ()]
        found = [read_or_nothing(layout.STORAGE_KEYS / f"{uuid}.json") for uuid in uuids]
        if found != self._seen:
            apply()
            self._seen = found
        return 2
