"""After a change of limits or teams: fitting the queued jobs to it, and deleting what no job needs any more."""

import logging
import math
import pwd
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from tpi.errors import TpiError
from tpi.files import locked
from tpi.formats.associations import Roster
from tpi.formats.descriptor import Descriptor, Limits
from tpi.node import slurm
from tpi.node.limits import associations, sacctmgr
from tpi.node.limits.sacctmgr import Tables
from tpi.node.limits.time_cuts import TimeCuts
from tpi.node.slurm import controller, priorities, teams

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 2, 60
_NONE = "(null)"  # The account and the QOS of a job that is older than the cluster's database.


class Job(NamedTuple):
    slurm_id: str
    user: str
    state: str
    account: str
    qos: str
    partitions: str
    time_limit: str


class Settler:
    """A duty of the login node's daemon. It goes on after each update until nothing is left of what was before."""

    def __init__(self) -> None:
        self._seen: Descriptor | None = None
        self._applied, self._due, self._pause = 0, 0.0, _FIRST_PAUSE

    def attend(self, cluster: Descriptor) -> None:
        applied = associations.LOCK.stat().st_mtime_ns if associations.LOCK.exists() else 0
        if cluster is not self._seen or applied != self._applied:
            self._seen, self._applied, self._due, self._pause = cluster, applied, 0, _FIRST_PAUSE
        if time.monotonic() >= self._due:
            self._due = math.inf if settle() else time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)


def settle() -> bool:
    """Gives whether all is settled."""
    with locked(associations.LOCK):
        roster, jobs = associations.read_roster(), _jobs()
        want, found = associations.wanted(roster), sacctmgr.read(roster["cluster"])
        lines = sacctmgr.merged(tidying(roster["cluster"], want, found, jobs))
        is_settled = not lines and found.associations.keys() <= want.associations.keys()
        for job, settings in _unfit(jobs, roster, _denied() if jobs else {}):
            is_settled = False  # One that runs may be requeued.
            if job.state == "PENDING":
                slurm.update_job(job.slurm_id, *settings)
        try:
            sacctmgr.run(lines)
        except TpiError as error:  # The database may not yet have heard that a job has ended.
            log.warning("Slurm keeps an association that is no longer needed: %s", error)
        return is_settled


def fit_held_jobs() -> None:
    """Before the controller reads its new settings. It then turns a user's hold on a job with a QOS or an account that
    they no longer have into an admin's, which they cannot release.
    """
    if not controller.is_active():
        return
    try:
        reasons = slurm.rows(("JobArrayID", "Reason"), "--array", "--states=PENDING")
        if not (held := {job["JobArrayID"] for job in reasons if job["Reason"] == "JobHeldUser"}):
            return
        with locked(associations.LOCK):
            unfit = _unfit(_jobs(), associations.read_roster(), {})
    except slurm.SlurmError as error:
        log.warning("Held jobs are left to the node daemon: %s", error)
        return
    for job, settings in unfit:
        if job.slurm_id in held and job.qos != _NONE:
            slurm.update_job(job.slurm_id, *settings)


def _unfit(jobs: list[Job], roster: Roster, denied: dict[str, list[str]]) -> list[tuple[Job, list[str]]]:
    """Of the whole queue, each job that needs corrections, with those."""
    want, limits = associations.wanted(roster), roster["scheduling"].get("limits", {})
    cuts = TimeCuts({job.slurm_id for job in jobs})
    found = [(job, corrections(job, want, limits.get(job.user, {}), denied, cuts)) for job in jobs]
    cuts.save()
    return [(job, settings) for job, settings in found if settings]


def _jobs() -> list[Job]:
    """Each task of an array is listed, since an update of one that names them all would fail on those that run."""
    mark = slurm.row_mark()  # Before there were associations, an account could be any text.
    rows = slurm.call("squeue", "--noheader", "--all", "--array", f"--format={mark}%i|%u|%T|%q|%P|%l|%a", timeout=20)
    cells = (row.removesuffix("\n").split("|", 6) for row in rows.split(mark)[1:])
    return [Job(slurm_id, user, state, account, *rest) for slurm_id, user, state, *rest, account in cells]


def _denied() -> dict[str, list[str]]:
    """The QOS that each partition refuses."""
    shown = slurm.call("scontrol", "--oneliner", "--all", "show", "partition", timeout=10)
    return {name: qos.split(",") for name, qos in re.findall(r"^PartitionName=(\S+) .*? DenyQos=(\S+)", shown, re.M)}


def corrections(job: Job, want: Tables, limits: Limits, denied: dict[str, list[str]], cuts: TimeCuts) -> list[str]:
    """The settings without which a job would wait for ever, count for nobody, or lack time that it may have."""
    user, settings = want.users.get(job.user), []
    if not user:
        is_a_guests = job.user != "root" and job.account not in (teams.NO_TEAM, _NONE) and job.qos == _NONE
        return [f"Account={teams.NO_TEAM}"] if is_a_guests else []
    default = user["DefaultAccount"]
    if (teams.NO_TEAM if job.account == _NONE else job.account, job.user, "") not in want.associations:
        settings.append(f"Account={default}")
    if job.qos != (qos := want.associations[default, job.user, ""]["QOS"]):
        settings.append(f"QOS={qos}")
    if "priority" in limits and all(qos in denied.get(name, ()) for name in job.partitions.split(",")):
        can_be_preempted = priorities.PARTITIONS.get(job.partitions, (0, False))[1]
        settings.append(f"Partition={priorities.partition(limits['priority'], can_be_preempted)}")
    has, most = slurm.minutes_in(job.time_limit) or 0, priorities.whole_minutes(limits.get("time", 0))
    if (due := cuts.due(job.slurm_id, has, most)) != has:
        settings.append(f"TimeLimit={due or 'UNLIMITED'}")
    return settings


def tidying(cluster: str, want: Tables, found: Tables, jobs: list[Job]) -> Iterator[tuple[str, str]]:
    """Commands for sacctmgr. What another deletion has to come before is left for the next round."""
    owners, in_use = {job.user for job in jobs}, {(job.account, job.user) for job in jobs}
    # A machine's own accounts could queue jobs before associations were enforced, and those jobs still run.
    for user in sorted(owners - {key[1] for key in found.associations} - want.users.keys() - {"root"}):
        if _exists(user) and associations.is_plain(key := (teams.NO_TEAM, user, "")):
            entity, where, name = associations.locate(cluster, key)
            yield f"add {entity} {where} {sacctmgr.settings(associations.CLOSED, {})}", name

    extra = {key: fields for key, fields in found.associations.items() if key not in want.associations}
    closed = [key for key, fields in extra.items() if associations.is_closed(fields) and associations.is_plain(key)]
    for user in sorted({key[1] for key in closed} - want.users.keys() - owners - {""}):
        yield f"delete user where name={{}} cluster={cluster}", user
    peopled = {account for account, user, _ in found.associations if user}
    for key in extra:
        account, user, _ = key
        if key in closed and user in want.users and not in_use & {(account, user), (_NONE, user)}:
            entity, where, name = associations.locate(cluster, key)
            yield f"delete {entity} where {where}", name
        elif not user and account not in peopled and associations.is_plain(key):
            yield "delete account where name={}", account

    needed = want.qos.keys() | {job.qos for job in jobs} | {each.get("QOS") for each in found.associations.values()}
    for name in sorted(found.qos.keys() - needed):
        if name.startswith(associations.OWN_QOS) and associations.is_plain((name, "", "")):
            yield "delete qos where name={}", name


def _exists(user: str) -> bool:
    try:
        return bool(pwd.getpwnam(user).pw_uid) and user != "nobody"  # That is what Slurm calls a leaver.
    except KeyError:
        return False
