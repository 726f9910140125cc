"""Making a backup: a snapshot for each user, which is read back before it is listed. Then old ones are deleted."""

import time
from pathlib import Path

from tpi import text
from tpi.errors import TpiError
from tpi.files import is_inside, write_json
from tpi.formats import layout, parsing
from tpi.formats.backup import JOB_NOTES, Backup, Survey, UserBackup
from tpi.formats.descriptor import Descriptor
from tpi.node.backup import Say, accounting, status
from tpi.node.backup.repository import Repository
from tpi.node.backup.survey import BYTECODE, TOO_LONG
from tpi.node.jobs import archive_excludes, unsaved_data

_READ_BACK = layout.BACKUP / "read-back.json"  # The repository's files that were found sound.
# Snapshots that have yet to be listed, or have expired. Only these are deleted, so a lost index takes none with it.
_UNLISTED = layout.BACKUP / "unlisted.json"
_MOST_NAMED = 20
_DAY = 86_400


def save(cluster: Descriptor, name: str, say: Say, *, verify_all: bool = False) -> Backup:
    """Make a backup with this id, and note how that went in the cluster's status."""
    began = time.time()
    status.note(cluster, {"began": began, "running": True})
    try:
        repository = Repository.own(cluster)
        earlier = repository.index()
        backup = Backup(id=name, time=began, users={}, troubles={})
        _save_users(cluster, repository, backup, earlier, say)
        say("Reading it back.")
        _read_back(repository, verify_all)
        repository.check()
        kept = retained([*earlier, backup], cluster.backup_schedule["keep"], began)
        repository.publish(cluster, kept)
        write_json(_UNLISTED, sorted({*_read_list(_UNLISTED), *_snapshots(earlier)} - _snapshots(kept)))
        status.note(cluster, {"last": began})
        accounting.save(cluster)
        _delete_unlisted(repository, say)
    except (TpiError, OSError) as error:
        status.note(cluster, {"running": False, "error": str(error)})
        raise TpiError(f"The backup of '{cluster.id}' failed: {str(error).rstrip('.')}.") from None
    lacking = f"it lacks files of {text.some(backup['troubles'])}" if backup["troubles"] else None
    status.note(cluster, {"running": False, "error": lacking})
    return backup


def _save_users(cluster: Descriptor, repository: Repository, backup: Backup, earlier: list[Backup], say: Say) -> None:
    """Add each user to the backup. One whose files cannot be saved keeps nobody else out."""
    users, failures, there = backup["users"], backup["troubles"], repository.snapshots()
    parents = {user: saved["snapshot"] for each in earlier for user, saved in each["users"].items()}
    for user in unsaved_data.users():
        options = [f"--host={cluster.id}", f"--tag={backup['id']}", f"--tag={user}", f"--exclude={BYTECODE}"]
        options.append(f"--parent={parents[user]}" if parents.get(user) in there else "--force")
        try:
            users[user], unread = _save_user(repository, user, options, say)
            if unread:
                failures[user] = f"could not read {text.some(map(text.path, unread), 3)}"
        except TpiError as error:
            failures[user] = str(error)
            repository.index()  # If this fails too, it is the bucket.
    if not users:
        raise TpiError(f"nobody's files could be saved: {next(iter(failures.values()))}")


def _save_user(repository: Repository, user: str, options: list[str], say: Say) -> tuple[UserBackup, list[str]]:
    """Make one user's snapshot. Also gives the paths that it lacks."""
    with unsaved_data.as_owner(user, "backup-survey", user) as output:
        reply = output.read()
    found = parsing.loads(Survey, reply, "The list of their files")
    own = tuple(f"{area}/{user}/" for area in ("home", "jobs", "uploads"))
    if not all(is_inside(path) and f"{path}/".startswith(own) for path in found["paths"]):
        raise TpiError("the list of their files has what is not theirs")
    size, jobs = found["size"], len(found["jobs"])
    say(f"Backing up {user}: {text.size(size)}, {text.count(jobs, 'job')}.")
    write_json(layout.STATE / JOB_NOTES, found["jobs"], durable=False)
    snapshot, added, unread = repository.save([*found["paths"], JOB_NOTES], list(found["left_out"]), *options)
    write_json(_UNLISTED, [*_read_list(_UNLISTED), snapshot])
    unread += [path for path, kind in found["left_out"].items() if kind == TOO_LONG]
    home = f"home/{user}/"
    credentials = (path for path, kind in found["left_out"].items() if kind == archive_excludes.CREDENTIAL)
    return {
        "uid": (layout.JOBS / user).lstat().st_uid,
        "snapshot": snapshot,
        "size": size,
        "room": found["room"],
        "added": added,
        "jobs": jobs,
        "left_out": [text.path(path.removeprefix(home)) for path in credentials if path.startswith(home)][:_MOST_NAMED],
    }, unread


def _read_list(path: Path) -> list[str]:
    return parsing.read(list[str], path) or []


def _read_back(repository: Repository, everything: bool = False) -> None:
    """Verify what is new in the bucket. A damaged file fails each later backup too, which may rely on it."""
    sound, damaged = repository.read_back(set() if everything else set(_read_list(_READ_BACK)))
    write_json(_READ_BACK, sorted(sound))
    if damaged:
        raise TpiError(f"what was read back differs from what was sent: {text.some(sorted(damaged), 1)}")


def retained(backups: list[Backup], days: int, now: float) -> list[Backup]:
    """The backups to keep.

    They are those of the last 24 hours, the last of each of `days` days that had one, and each user's last whole one.
    So nothing expires while a cluster is off, or while someone's files cannot be saved.
    """
    daily = list({backup["time"] // _DAY: backup["id"] for backup in backups}.values())[-days:]
    whole = {user: each["id"] for each in backups for user in each["users"] if user not in each["troubles"]}
    return [each for each in backups if each["time"] > now - _DAY or each["id"] in (*daily, *whole.values())]


def _snapshots(backups: list[Backup]) -> set[str]:
    return {saved["snapshot"] for backup in backups for saved in backup["users"].values()}


def _delete_unlisted(repository: Repository, say: Say) -> None:
    if unlisted := set(_read_list(_UNLISTED)):
        say("Deleting old backups.")
        if there := unlisted & repository.snapshots():
            repository.forget(there)
        write_json(_UNLISTED, [])
        _read_back(repository)
