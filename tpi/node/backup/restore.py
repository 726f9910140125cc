"""Restoring a backup. All is checked first. Each user's files are fetched aside, verified, and moved into place."""

import json
import os
import shutil
import subprocess
from typing import NamedTuple

from tpi import text
from tpi.errors import TpiError
from tpi.files import is_inside, remove_tree
from tpi.formats import layout, parsing
from tpi.formats.backup import (
    JOB_NOTES,
    OVERWRITE,
    REFUSE,
    Adoption,
    Comparison,
    RestoreRequest,
    Source,
    UserBackup,
    UserRestore,
)
from tpi.formats.descriptor import Descriptor
from tpi.node.backup import Say, compare, placing
from tpi.node.backup.repository import Repository
from tpi.node.jobs import archive_status, records, restored_jobs, unsaved_data
from tpi.node.storage.private_bucket import Bucket

STAGING = layout.BACKUP / "staging"
_SPARE = 64 << 20  # Bytes that a restore leaves for the jobs that are running.
_ORDER = ("uploads", "jobs", "home")  # A job appears only once its snapshot is there.


class _Plan(NamedTuple):
    """What to restore of one user. Paths are from the top of the state volume."""

    paths: dict[str, bool]  # For each, whether it takes the place of what is there.
    differing: list[str]
    room: int


def restore(cluster: Descriptor, request: RestoreRequest, say: Say) -> dict[str, UserRestore]:
    """Restore the users' files, or raise before anything is changed. Gives what was done for each."""
    source, users, on_conflict = request["source"], request["users"], request["on_conflict"]
    _require_accounts(cluster, users)
    repository = Repository(Bucket(cluster, "backup"), source["uuid"], request["password"])
    say(f"Comparing the backup with what '{cluster.id}' has.")
    plans = {user: _plan(repository, user, saved, source, on_conflict) for user, saved in users.items()}
    differing = [path for plan in plans.values() for path in plan.differing]
    if differing and on_conflict == REFUSE:
        raise TpiError(
            f"Nothing was restored, because '{cluster.id}' has other versions of "
            f"{text.some(map(text.path, differing), 10)}. --skip-existing keeps them, and --overwrite replaces them."
        )
    needed, free = sum(plan.room for plan in plans.values()), shutil.disk_usage(layout.STATE).free
    if needed and needed + _SPARE > free:
        raise TpiError(
            f"Nothing was restored, because it needs {text.size(needed + _SPARE)} on '{cluster.id}', which has "
            f"{text.size(free)}. Make room, or restore fewer people with --user."
        )
    done = {}
    for user, plan in plans.items():
        jobs = sum(bool(_job_at(path)) for path in plan.paths)
        shown = list(map(text.path, plan.differing))
        done[user] = UserRestore(size=plan.room, jobs=jobs, differing=shown, in_the_way=[], damaged=[], error=None)
        if plan.paths and not request["dry_run"]:
            say(f"Restoring {user}: {text.size(plan.room)}, {text.count(jobs, 'job')}.")
            try:
                done[user]["in_the_way"], done[user]["damaged"] = _restore_user(
                    repository, user, users[user], plan, source
                )
            except (TpiError, OSError) as error:  # One person's failure keeps nobody else out.
                done[user]["error"] = str(error)
            finally:
                remove_tree(STAGING)
    return done


def _require_accounts(cluster: Descriptor, users: dict[str, UserBackup]) -> None:
    uids, refusals = {user: (layout.JOBS / user).lstat().st_uid for user in unsaved_data.users()}, []
    for user, saved in users.items():
        if user not in uids:
            refusals.append(f"It has no user '{user}'. Add them to `users`, with `uid: {saved['uid']}`.")
        elif uids[user] != saved["uid"]:
            refusals.append(
                f"'{user}' has UID {uids[user]} there, and {saved['uid']} in the backup. A UID cannot change, "
                f"so make the cluster with `uid: {saved['uid']}`."
            )
    if refusals:
        heading = f"Nothing was restored to '{cluster.id}'."
        raise TpiError("\n".join([heading, *refusals, "--without USER leaves someone out."]))


def _job_at(path: str) -> str | None:
    area, _, name = path.split("/", 2)
    return name if area == "jobs" and records.JOB_ID.fullmatch(name) else None


def _plan(repository: Repository, user: str, saved: UserBackup, source: Source, on_conflict: str) -> _Plan:
    with (
        repository.listing(saved["snapshot"]) as listing,
        unsaved_data.as_owner(user, "backup-compare", user, json.dumps(source), stdin=listing) as output,
    ):
        reply = output.read()
    found = parsing.loads(Comparison, reply, f"The list of {user}'s files")
    replaced = found["stale"] | (found["differs"] if on_conflict == OVERWRITE else {})
    wanted, own = found["new"] | replaced, tuple(f"{area}/{user}/" for area in _ORDER)
    if not all(is_inside(path) and path.startswith(own) for path in wanted):
        raise TpiError(f"Nothing was restored, because the list of {user}'s files has what is not theirs.")
    paths = {path: path in replaced for path in sorted(wanted, key=lambda path: _ORDER.index(path.split("/")[0]))}
    # A listing does not tell hard links from copies, as the backup's own count does.
    return _Plan(paths, list(found["differs"]), min(sum(wanted.values()), saved["room"]))


def _restore_user(
    repository: Repository, user: str, saved: UserBackup, plan: _Plan, source: Source
) -> tuple[list[str], list[str]]:
    """Gives the paths that something was in the way of, and the jobs that are damaged."""
    STAGING.mkdir(mode=0o700)
    repository.restore(saved["snapshot"], [*plan.paths, JOB_NOTES], STAGING)
    paths = {each: replace for path, replace in plan.paths.items() for each in compare.true_paths(STAGING, path)}
    placing.hand_over(STAGING, saved["uid"])
    adopted = _adopt(user, source) if any(map(_job_at, paths)) else Adoption(jobs={}, damaged=[])
    # Or a power cut could leave a file with its name, size and time, and without its content.
    subprocess.run(["sync", "--file-system", STAGING], check=True)
    restored_jobs.add(user, adopted["jobs"])
    in_the_way = []
    for path, replace in paths.items():
        if not placing.move(STAGING, layout.STATE, path, replace=replace):
            in_the_way.append(text.path(path))
        elif replace and (job := _job_at(path)):
            archive_status.file(user, job).unlink(missing_ok=True)  # The archive has the unfinished one.
    return in_the_way, list(filter(records.JOB_ID.fullmatch, adopted["damaged"]))


def _adopt(user: str, source: Source) -> Adoption:
    with placing.opened(STAGING, f"jobs/{user}") as jobs, placing.opened(STAGING, os.path.dirname(JOB_NOTES)) as notes:
        verb = ["backup-adopt", str(jobs), str(notes), json.dumps(source)]
        with unsaved_data.as_owner(user, *verb, pass_fds=[jobs, notes]) as output:
            reply = output.read()
    return parsing.loads(Adoption, reply, f"The list of {user}'s jobs")
