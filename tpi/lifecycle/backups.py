"""Backing a cluster up, finding backups in their buckets, and restoring one. The login node does the work."""

import contextlib
import re
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta
from typing import TypedDict, TypeVar

from tpi import __version__, durations, providers, text
from tpi.clusters import activity, known, permissions
from tpi.errors import BadInput, NotFound, TpiError, Unreachable
from tpi.formats import parsing
from tpi.formats.backup import (
    BACKUP_PROGRESS,
    BACKUP_START,
    FOLDER,
    FORMAT,
    INDEX,
    PASSWORD,
    REFUSE,
    RESTORE_PROGRESS,
    RESTORE_START,
    Backup,
    BackupIndex,
    BackupRequest,
    Progress,
    ProgressRequest,
    RestoreRequest,
    UserBackup,
    UserRestore,
)
from tpi.formats.descriptor import Descriptor
from tpi.formats.storage_descriptor import Storage
from tpi.formats.wire import Verb
from tpi.jobs.descriptions import local_time
from tpi.node.backup import new_id
from tpi.remote.s3 import Connection
from tpi.storage import status as storage_status
from tpi.text import Confirm, Say
from tpi.workspace import stacks
from tpi.workspace.folder import Workspace

P = TypeVar("P", bound=Progress)

_SHORTEST_UUID = 8


class BackupInfo(TypedDict):
    """An entry of `tpi cluster backups --json`. `size`, `added` and `jobs` are the sums over its users."""

    id: str
    cluster: str
    uuid: str  # The cluster's.
    provider: str
    bucket: str
    time: str
    size: int
    added: int
    jobs: int
    users: dict[str, UserBackup]
    troubles: dict[str, str]  # For each user of whom some or all is lacking, why.


class RestoreResult(TypedDict):
    """What `tpi cluster restore --json` prints."""

    cluster: str
    backup: BackupInfo
    dry_run: bool
    users: dict[str, UserRestore]


class _IndexHeader(TypedDict):
    """What every later format of the index keeps."""

    format: int
    cluster: str


def back_up(workspace: Workspace, cluster_id: str, say: Say, *, verify_all: bool = False) -> BackupInfo:
    """Make a backup now, and wait for it."""
    cluster, bucket = _require_ready(workspace, cluster_id, "back it up")
    request = BackupRequest(id=new_id(), task="backup", verify_all=verify_all)
    activity.ask(cluster, BACKUP_START, request)
    made = _follow(cluster, BACKUP_PROGRESS, request, say)["result"]
    return _info(made, cluster.id, cluster.uuid, cluster.provider, bucket)


def _require_ready(workspace: Workspace, cluster_id: str, to: str) -> tuple[Descriptor, Storage]:
    known.refreshed(workspace)
    cluster = known.by_id(cluster_id)
    permissions.require_admin(cluster, to)
    if not cluster.backup:
        raise TpiError(
            f"'{cluster_id}' has no bucket for backups. `tpi cluster edit {cluster_id} --backup BUCKET` gives it one."
        )
    return cluster, Storage.from_json(cluster.backup)


def _follow(
    cluster: Descriptor, verb: Verb[ProgressRequest, P], request: BackupRequest | RestoreRequest, say: Say
) -> P:
    """Pass on what a backup or a restore says, until it ends. Gives the reply that has its `result`."""
    goes_on = f"The {request['task']} goes on while '{cluster.id}' runs. Run the same again to see it to its end."
    lines_shown = 0
    while True:
        try:
            reply = activity.ask(cluster, verb, ProgressRequest(id=request["id"], heard=lines_shown))
        except Unreachable as error:
            raise Unreachable(f"{error}\n{goes_on}") from None
        except KeyboardInterrupt:
            say(goes_on)
            raise
        for line in reply["said"][lines_shown:]:
            say(line)
        lines_shown = len(reply["said"])
        if "failure" in reply:
            raise TpiError(reply["failure"])
        if "result" in reply:
            return reply


def list_backups(
    workspace: Workspace, cluster: str | None, bucket_id: str | None, warnings: list[str]
) -> list[BackupInfo]:
    """Backups, newest first, from the buckets alone: the clusters may be gone, and their stacks too."""
    if bucket_id:
        bucket = storage_status.require_ready(workspace, bucket_id)
        if bucket.type != "object":
            raise BadInput(f"--bucket {bucket_id}: that is a shared volume. See `tpi storage list`.")
        found = _in_bucket(bucket, providers.backing_of(bucket).connection(), warnings)
    else:
        found = _in_all_buckets(workspace, warnings)
    chosen = (backup for backup in found if not cluster or _is_of(backup, cluster))
    return sorted(chosen, key=lambda backup: backup["time"], reverse=True)


def _in_all_buckets(workspace: Workspace, warnings: list[str]) -> list[BackupInfo]:
    found = []
    for stack in stacks.read(workspace).values():
        storage = stack.storage()
        if storage and storage.type == "object" and not storage.site.get("anonymous"):
            try:
                found += _in_bucket(storage, providers.backing_of(storage).connection(), warnings)
            except TpiError as error:
                warnings.append(f"'{storage.id}' cannot be searched for backups. {error}")
    return found


def _read(connection: Connection, uuid: str, name: str) -> bytes | None:
    with connection.explained():
        try:
            return connection.client.get_object(Bucket=connection.bucket, Key=f"{FOLDER}/{uuid}/{name}")["Body"].read()
        except connection.client.exceptions.NoSuchKey:
            return None


def _in_bucket(bucket: Storage, connection: Connection, warnings: list[str]) -> list[BackupInfo]:
    with connection.explained():
        pages = connection.client.get_paginator("list_objects_v2").paginate(
            Bucket=connection.bucket, Prefix=f"{FOLDER}/", Delimiter="/"
        )
        names = [each["Prefix"].split("/")[1] for page in pages for each in page.get("CommonPrefixes", ())]

    def of_cluster(uuid: str) -> list[BackupInfo]:
        content = _read(connection, uuid, INDEX)
        if content is None:  # Its first backup has yet to end.
            return []
        try:
            header = parsing.loads(_IndexHeader, content)
            if header["format"] > FORMAT:
                warnings.append(f"A later tpi than {__version__} has backed up '{header['cluster']}'. Install that.")
                return []
            index = parsing.checked(BackupIndex, header)
        except parsing.Damaged:
            warnings.append(f"{bucket.id}:{FOLDER}/{uuid}/{INDEX} is damaged, so its backups are not listed.")
            return []
        return [_info(backup, index["cluster"], uuid, index["provider"], bucket) for backup in index["backups"]]

    with ThreadPoolExecutor(8) as pool:
        found = pool.map(of_cluster, [name for name in names if re.fullmatch(r"[0-9a-f-]{32,36}", name)])
        return [backup for backups in found for backup in backups]


def _info(backup: Backup, cluster_id: str, uuid: str, provider: str, bucket: Storage) -> BackupInfo:
    parts = backup["users"].values()
    return {
        "id": backup["id"],
        "cluster": cluster_id,
        "uuid": uuid,
        "provider": provider,
        "bucket": bucket.id,
        "time": text.timestamp(backup["time"]) or "",
        "size": sum(part["size"] for part in parts),
        "added": sum(part["added"] for part in parts),
        "jobs": sum(part["jobs"] for part in parts),
        "users": backup["users"],
        "troubles": backup["troubles"],
    }


def _is_of(backup: BackupInfo, cluster: str) -> bool:
    """Whether `cluster` is the id of the backup's cluster, or the start of its UUID."""
    return cluster == backup["cluster"] or (len(cluster) >= _SHORTEST_UUID and backup["uuid"].startswith(cluster))


def describe(backup: BackupInfo) -> str:
    """A phrase that names a backup for people."""
    when, jobs = local_time(backup["time"]), text.count(backup["jobs"], "job")
    return f"{backup['id']} of '{backup['cluster']}' from {when} ({text.size(backup['size'])}, {jobs})"


def parse_time(at: str) -> float:
    """The Unix time for `--at`, which is how long ago, a day (and then its end), or a time."""
    with contextlib.suppress(ValueError):  # It is no duration.
        return time.time() - durations.seconds(at)
    with contextlib.suppress(ValueError, OverflowError):  # Nor a bare date.
        return datetime.fromisoformat(str(date.fromisoformat(at.strip()) + timedelta(days=1))).timestamp()
    try:
        named = datetime.fromisoformat(at.strip())
        # Times are shown without their last digits, and one that is typed as it was shown should find its backup.
        return named.timestamp() + (1 if named.second or named.microsecond else 60)
    except (ValueError, OverflowError):
        raise BadInput(f"--at {at}: expected a time such as 2026-12-01, 2026-12-01T09:30, or 3d for ago.") from None


def choose(backups: list[BackupInfo], source: str, before: float | None = None) -> BackupInfo:
    """The backup with this id, or the latest of the cluster with this id or UUID."""
    backups = sorted(backups, key=lambda backup: backup["time"])
    own = [backup for backup in backups if source == backup["id"] or _is_of(backup, source)]
    if not own:
        clusters = dict.fromkeys(f"'{backup['cluster']}'" for backup in backups)
        has = f"It has those of {text.some(clusters)}: name one with --from." if clusters else "It has none at all."
        raise NotFound(f"The bucket has no backup '{source}', nor any of such a cluster. {has}")
    limit = None if before is None else text.timestamp(max(before, 1))  # Also None for the far future.
    latest = {backup["uuid"]: backup for backup in own if not limit or backup["time"] < limit}
    if not latest:
        raise NotFound(f"'{source}' has no backup as old as that. Its first is {describe(own[0])}.")
    if len(latest) > 1:
        choices = (f"\n  --from {uuid[:_SHORTEST_UUID]}  {describe(backup)}" for uuid, backup in latest.items())
        raise BadInput(f"{len(latest)} clusters have had the id '{source}'. Name one:{''.join(choices)}")
    return next(iter(latest.values()))


def _users_of(backup: BackupInfo, only: Sequence[str], without: Sequence[str]) -> dict[str, UserBackup]:
    """The parts of a backup that are to be restored."""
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
) -> RestoreResult:
    """Restore homes and jobs to a cluster, from a backup in its own bucket. `choose` explains `source`.

    The backup's password goes from the bucket to root on the login node, and is kept nowhere.
    """
    cluster, bucket = _require_ready(workspace, cluster_id, "restore a backup to it")
    connection, warnings = providers.backing_of(bucket).connection(), list[str]()
    found = _in_bucket(bucket, connection, warnings)
    for warning in warnings:
        say(warning)
    backup = choose(found, source or cluster_id, before)
    users = _users_of(backup, only, without)
    password = _read(connection, backup["uuid"], PASSWORD)
    if not password:
        raise TpiError(f"{bucket.id}:{FOLDER}/{backup['uuid']}/{PASSWORD} is gone, and nothing else opens the backup.")
    if not dry_run:
        gaps = [f"It is incomplete for {user}: {why}." for user, why in backup["troubles"].items() if user in users]
        question = f"Restore the homes and jobs of {text.some(users, 30)} to '{cluster_id}'?"
        confirm("\n".join([f"The backup is {describe(backup)}.", *gaps, question]))
    request = RestoreRequest(
        id=new_id(),
        task="restore",
        source={"cluster": backup["cluster"], "uuid": backup["uuid"], "time": backup["time"], "backup": backup["id"]},
        password=password.decode().strip(),
        users=users,
        on_conflict=on_conflict,
        dry_run=dry_run,
    )
    activity.ask(cluster, RESTORE_START, request)
    restored = _follow(cluster, RESTORE_PROGRESS, request, say)["result"]
    return {"cluster": cluster_id, "backup": backup, "dry_run": dry_run, "users": restored}
