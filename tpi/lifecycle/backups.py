"""Backing a cluster up, finding backups in their buckets, and restoring one. The login node does the work."""

import contextlib
import json
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from typing import Any

from tpi import __version__, durations, providers, text
from tpi.clusters import activity, known, permissions
from tpi.errors import BadInput, NotFound, TpiError, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.formats.storage_descriptor import Storage
from tpi.jobs.descriptions import local_time
from tpi.node.backup import FOLDER, FORMAT, INDEX, PASSWORD, REFUSE, new_id
from tpi.remote.s3 import Connection
from tpi.storage import status as storage_status
from tpi.text import Confirm, Say
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

_SHORTEST_UUID = 8

Backup = dict[str, Any]  # An entry of a cluster's index, with that `cluster`, its `uuid`, `provider` and `bucket`.


def back_up(workspace: Workspace, cluster_id: str, say: Say, *, verify_all: bool = False) -> Backup:
    cluster, bucket = _require_ready(workspace, cluster_id, "back it up")
    made = _run(cluster, say, task="backup", verify_all=verify_all)
    return _shown(made, {"cluster": cluster.id, "provider": cluster.provider}, cluster.uuid, bucket)


def _require_ready(workspace: Workspace, cluster_id: str, to: str) -> tuple[Descriptor, Storage]:
    known.refreshed(workspace)
    cluster = known.by_id(cluster_id)
    permissions.require_admin(cluster, to)
    if not cluster.backup:
        raise TpiError(
            f"'{cluster_id}' has no bucket for backups. `tpi cluster edit {cluster_id} --backup BUCKET` gives it one."
        )
    return cluster, Storage.from_json(cluster.backup)


def _run(cluster: Descriptor, say: Say, **request: Any) -> dict[str, Any]:
    task, heard = new_id(), 0
    activity.ask(cluster, "backup-start", id=task, **request)
    goes_on = f"The {request['task']} goes on while '{cluster.id}' runs. Run the same again to see it to its end."
    while True:
        try:
            reply = activity.ask(cluster, "backup-progress", id=task, heard=heard)
        except Unreachable as error:
            raise Unreachable(f"{error}\n{goes_on}") from None
        except KeyboardInterrupt:
            say(goes_on)
            raise
        for line in reply["said"][heard:]:
            say(line)
        heard = len(reply["said"])
        if "failure" in reply:
            raise TpiError(reply["failure"])
        if "result" in reply:
            return dict(reply["result"])


def list_backups(workspace: Workspace, cluster: str | None, bucket_id: str | None, troubles: list[str]) -> list[Backup]:
    """Newest first, from the buckets alone: the clusters may be gone, and their stacks too."""
    if bucket_id:
        if (bucket := storage_status.require_ready(workspace, bucket_id)).type != "object":
            raise BadInput(f"--bucket {bucket_id}: that is a shared volume. See `tpi storage list`.")
        found = _in_bucket(bucket, providers.backing_of(bucket).connection(), troubles)
    else:
        found = []
        for stack in stacks.read(workspace).values():
            if (storage := stack.storage()) and storage.type == "object" and not storage.site.get("anonymous"):
                try:
                    found += _in_bucket(storage, providers.backing_of(storage).connection(), troubles)
                except TpiError as error:
                    troubles.append(f"'{storage.id}' cannot be searched for backups. {error}")
    chosen = (backup for backup in found if not cluster or _is_of(backup, cluster))
    return sorted(chosen, key=lambda backup: backup["time"], reverse=True)


def _read(connection: Connection, uuid: str, name: str) -> bytes | None:
    with connection.explained():
        try:
            return connection.client.get_object(Bucket=connection.bucket, Key=f"{FOLDER}/{uuid}/{name}")["Body"].read()
        except connection.client.exceptions.NoSuchKey:
            return None


def _in_bucket(bucket: Storage, connection: Connection, troubles: list[str]) -> list[Backup]:
    with connection.explained():
        pages = connection.client.get_paginator("list_objects_v2").paginate(
            Bucket=connection.bucket, Prefix=f"{FOLDER}/", Delimiter="/"
        )
        names = [each["Prefix"].split("/")[1] for page in pages for each in page.get("CommonPrefixes", ())]

    def of_cluster(uuid: str) -> list[Backup]:
        if (content := _read(connection, uuid, INDEX)) is None:  # Its first backup has yet to end.
            return []
        try:
            if (index := json.loads(content))["format"] <= FORMAT:
                return [_shown(backup, index, uuid, bucket) for backup in index["backups"]]
            troubles.append(f"A later tpi than {__version__} has backed up '{index['cluster']}'. Install that.")
        except (ValueError, LookupError, TypeError):
            troubles.append(f"{bucket.id}:{FOLDER}/{uuid}/{INDEX} is damaged, so its backups are not listed.")
        return []

    with ThreadPoolExecutor(8) as pool:
        found = pool.map(of_cluster, [name for name in names if re.fullmatch(r"[0-9a-f-]{32,36}", name)])
        return [backup for backups in found for backup in backups]


def _shown(backup: dict[str, Any], index: dict[str, Any], uuid: str, bucket: Storage) -> Backup:
    return {
        "id": backup["id"],
        "cluster": index["cluster"],
        "uuid": uuid,
        "provider": index["provider"],
        "bucket": bucket.id,
        "time": text.timestamp(backup["time"]),
        **{key: sum(saved[key] for saved in backup["users"].values()) for key in ("size", "added", "jobs")},
        "users": backup["users"],
        "troubles": backup["troubles"],
    }


def _is_of(backup: Backup, cluster: str) -> bool:
    """By its id, or the start of its UUID."""
    return cluster == backup["cluster"] or (len(cluster) >= _SHORTEST_UUID and backup["uuid"].startswith(cluster))


def describe(backup: Backup) -> str:
    when, jobs = local_time(backup["time"]), text.count(backup["jobs"], "job")
    return f"{backup['id']} of '{backup['cluster']}' from {when} ({text.size(backup['size'])}, {jobs})"


def moment(at: str) -> float:
    """The end of a day, a time, or how long ago."""
    with contextlib.suppress(ValueError):
        return time.time() - durations.seconds(at)
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(date.fromisoformat(at.strip()) + timedelta(days=1))).timestamp()
    try:
        named = datetime.fromisoformat(at.strip())
        # Times are shown without their last digits, and one that is typed as it was shown should find its backup.
        return named.timestamp() + (1 if named.second or named.microsecond else 60)
    except (ValueError, OverflowError):
        raise BadInput(f"--at {at}: expected a time such as 2026-12-01, 2026-12-01T09:30, or 3d for ago.") from None


def choose(backups: list[Backup], source: str, before: float | None = None) -> Backup:
    """The backup with this id, or the latest of the cluster with this id or UUID."""
    backups = sorted(backups, key=lambda backup: backup["time"])
    if not (own := [backup for backup in backups if source == backup["id"] or _is_of(backup, source)]):
        clusters = dict.fromkeys(f"'{backup['cluster']}'" for backup in backups)
        has = f"It has those of {text.some(clusters)}: name one with --from." if clusters else "It has none at all."
        raise NotFound(f"The bucket has no backup '{source}', nor any of such a cluster. {has}")
    limit = "~" if before is None else text.timestamp(max(before, 1)) or "~"
    if not (latest := {backup["uuid"]: backup for backup in own if backup["time"] < limit}):
        raise NotFound(f"'{source}' has no backup as old as that. Its first is {describe(own[0])}.")
    if len(latest) > 1:
        choices = (f"\n  --from {uuid[:_SHORTEST_UUID]}  {describe(backup)}" for uuid, backup in latest.items())
        raise BadInput(f"{len(latest)} clusters have had the id '{source}'. Name one:{''.join(choices)}")
    return next(iter(latest.values()))


def _users_of(backup: Backup, only: Sequence[str], without: Sequence[str]) -> dict[str, Any]:
    everyone = backup["users"].keys() | backup["troubles"].keys()
    for user in (*only, *without):
        if user not in everyone:
            has = text.some(sorted(everyone), 30)
            raise NotFound(f"Backup {backup['id']} has no user '{user}'.{text.suggest(user, everyone)} It has {has}.")
    chosen = sorted(set(only or everyone) - set(without))
    if not chosen:
        raise BadInput("--without leaves nobody to restore.")
    if lacking := next((user for user in chosen if user not in backup["users"]), None):
        raise NotFound(
            f"Backup {backup['id']} has nothing of {lacking}: {backup['troubles'][lacking]}. "
            f"Pass `--without {lacking}`, and restore them from an earlier one."
        )
    return {user: backup["users"][user] for user in chosen}


def restore(
    workspace: Workspace,
    cluster_id: str,
    confirm: Confirm,
    say: Say,
    *,
    source: str | None = None,
    before: float | None = None,
    only: Sequence[str] = (),
    without: Sequence[str] = (),
    on_conflict: str = REFUSE,
    dry_run: bool = False,
) -> dict[str, Any]:
    """From the cluster's own bucket. The password goes from there to root on the login node, and is kept nowhere."""
    cluster, bucket = _require_ready(workspace, cluster_id, "restore a backup to it")
    connection, troubles = providers.backing_of(bucket).connection(), list[str]()
    found = _in_bucket(bucket, connection, troubles)
    for trouble in troubles:
        say(trouble)
    backup = choose(found, source or cluster_id, before)
    users = _users_of(backup, only, without)
    if not (password := _read(connection, backup["uuid"], PASSWORD)):
        raise TpiError(f"{bucket.id}:{FOLDER}/{backup['uuid']}/{PASSWORD} is gone, and nothing else opens the backup.")
    if not dry_run:
        gaps = [f"It is incomplete for {user}: {why}." for user, why in backup["troubles"].items() if user in users]
        question = f"Restore the homes and jobs of {text.some(users, 30)} to '{cluster_id}'?"
        confirm("\n".join([f"The backup is {describe(backup)}.", *gaps, question]))
    origin = {key: backup[key] for key in ("cluster", "uuid", "time")} | {"backup": backup["id"]}
    request = {"source": origin, "users": users, "on_conflict": on_conflict, "dry_run": dry_run}
    done = _run(cluster, say, task="restore", password=password.decode().strip(), **request)
    return {"cluster": cluster_id, "backup": backup, "dry_run": dry_run, "users": done}
