"""Making Slurm's database say what the stack file says.

A team is an account, with its shares and its GPUs. A user has an association with each of their teams, or else with
the account `root`. Their own limits are a QOS of their own, since that holds over all their associations together.

An association that is no longer wanted may still have jobs. So it is only closed here, and `settling` deletes it.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tpi.files import locked, write_if_changed
from tpi.formats import layout, parsing
from tpi.formats.associations import Roster
from tpi.node.limits import sacctmgr
from tpi.node.limits.sacctmgr import Fields, Key, Tables
from tpi.node.slurm import priorities, teams
from tpi.node.system import people

ROSTER = layout.CLUSTER / "associations.json"
LOCK = layout.STAMPS / "associations.lock"
COMMON_QOS, OWN_QOS = "normal", "user-"
CLOSED = {"GrpSubmitJobs": "0"}

_PLAIN_NAME = re.compile(r"[\w.-]*")


class _Change(NamedTuple):
    command: str  # For sacctmgr, with `{}` for the name.
    name: str
    description: str  # Of what is wrong without it.


def read_roster() -> Roster:
    return parsing.loads(Roster, ROSTER.read_bytes(), ROSTER)


def wanted(roster: Roster) -> Tables:
    scheduling, tables = roster["scheduling"], Tables({}, {}, {})
    # Without the flag, a job that can never run would wait for ever.
    common = {"Flags": "DenyOnLimit"} | _field("MaxSubmitJobsPerUser", roster["most_jobs"])
    tables.qos[COMMON_QOS] = common
    for name, team in scheduling.get("teams", {}).items():
        tables.associations[name, "", ""] = {"Fairshare": str(team["shares"])} | _gpus("GrpTRES", team.get("gpus"))
    for user in roster["users"]:
        limits = scheduling.get("limits", {}).get(user, {})
        qos = OWN_QOS + user if limits else COMMON_QOS
        if limits:  # A QOS's GrpTRES would take the place of the team's.
            longest = _wall(priorities.whole_minutes(limits["time"])) if "time" in limits else None
            tables.qos[qos] = common | _gpus("MaxTRESPerUser", limits.get("gpus")) | _field("MaxWall", longest)
        # This also counts the jobs that were running before the user had a QOS.
        fields = {"Fairshare": "1", "QOS": qos, "DefaultQOS": qos} | _gpus("GrpTRES", limits.get("gpus"))
        default = teams.default(scheduling, user) or teams.NO_TEAM
        for account in teams.of(scheduling, user) or [default]:
            tables.associations[account, user, ""] = fields
        tables.users[user] = {"DefaultAccount": default, "AdminLevel": "None"}
    return tables


def _field(name: str, value: object) -> Fields:
    return {} if value is None else {name: str(value)}


def _gpus(name: str, count: int | None) -> Fields:
    return {} if count is None else {name: f"gres/gpu={count}"}


def _wall(minutes: int) -> str:
    days, rest = divmod(minutes, 24 * 60)
    return f"{f'{days}-' if days else ''}{rest // 60:02}:{rest % 60:02}:00"


def changes(cluster: str, want: Tables, found: Tables) -> Iterator[_Change]:
    """In an order in which each finds what it refers to."""
    for name, fields in want.qos.items():
        yield from _change(f"the QOS {name}", "qos", "name={}", name, fields, found.qos.get(name))
    for key in sorted(want.associations, key=lambda key: bool(key[1])):
        entity, where, name = locate(cluster, key)
        fields, has = want.associations[key], found.associations.get(key)
        yield from _change(_describe(key), entity, where, name, fields, has)
    known, counts = {key[1] for key in found.associations}, Counter(key[1] for key in want.associations)
    for name, fields in want.users.items():
        has = {"AdminLevel": "None"} | found.users.get(name, {})
        if name not in known and counts[name] == 1:  # Slurm makes a user's first account their default.
            has["DefaultAccount"] = fields["DefaultAccount"]
        for field, value in fields.items():  # Slurm takes the one for a cluster, and the other for all.
            where = "name={}" + (f" cluster={cluster}" if field == "DefaultAccount" else "")
            yield from _change(f"the user {name}", "user", where, name, {field: value}, {field: has.get(field, "")})
    for key, fields in found.associations.items():
        if key[1] and key not in want.associations and not is_closed(fields) and is_plain(key):
            entity, where, name = locate(cluster, key)
            command = f"modify {entity} where {where} set {sacctmgr.settings(CLOSED, {})}"
            yield _Change(command, name, f"{_describe(key)} was added to Slurm")


def _change(what: str, entity: str, where: str, name: str, fields: Fields, found: Fields | None) -> Iterator[_Change]:
    options = sacctmgr.settings(fields, found or {})
    if found is None:
        yield _Change(f"add {entity} {where} {options}", name, f"{what} was deleted from Slurm")
    elif options:
        how = ", ".join(
            f"{field}={found[field]}" if field in found else f"no {field}"
            for field in sorted(fields.keys() | found.keys())
            if fields.get(field) != found.get(field)
        )
        yield _Change(f"modify {entity} where {where} set {options}", name, f"{what} has {how} in Slurm")


def locate(cluster: str, key: Key) -> tuple[str, str, str]:
    """An association for sacctmgr: its entity, the conditions with `{}` for a name, and the name."""
    account, user, partition = key
    if not user:
        return "account", f"name={{}} cluster={cluster}", account
    return "user", f"name={{}} cluster={cluster} account={account}" + (partition and f" partition={partition}"), user


def _describe(key: Key) -> str:
    account, user, _ = key
    return f"the association of {user} with {account}" if user else f"the account {account}"


def is_closed(fields: Fields) -> bool:
    return CLOSED.items() <= fields.items()


def is_plain(key: Key) -> bool:
    """Whether its names can be part of a command. Only an admin can have made one that cannot."""
    return all(map(_PLAIN_NAME.fullmatch, key))


def _due(roster: Roster) -> list[_Change]:
    return list(changes(roster["cluster"], wanted(roster), sacctmgr.read(roster["cluster"])))


def apply() -> None:
    """Bring the database up to the roster. The controller need not be running."""
    LOCK.parent.mkdir(exist_ok=True)
    with locked(LOCK):
        roster = read_roster()
        sacctmgr.run(sacctmgr.merged((change.command, change.name) for change in _due(roster)))
        LOCK.touch()  # The node daemon then sees to the jobs.
    write_if_changed(layout.DEFAULT_PARTITIONS, "".join(_default_partitions(roster)))


def _default_partitions(roster: Roster) -> Iterator[str]:
    for user, limits in roster["scheduling"].get("limits", {}).items():
        if limits.get("priority", priorities.DEFAULT_PRIORITY) < priorities.DEFAULT_PRIORITY:
            yield f"{people.uid_of(user)} {priorities.partition(limits['priority'], False)}\n"


def differences() -> list[str]:
    """What has been changed by hand."""
    return [change.description for change in _due(read_roster())]
