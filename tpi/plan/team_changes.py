"""What a change of `teams` or `limits` does to people and their jobs."""

from collections.abc import Iterator

from tpi import text
from tpi.formats.descriptor import Scheduling
from tpi.spec.cluster import ClusterSpec
from tpi.spec.teams import gid_of


def access(old: ClusterSpec | None, new: ClusterSpec) -> Iterator[str]:
    """Who gains or loses a team's files, GPUs and shares."""
    before = old.teams if old else {}
    for name in sorted(before.keys() | new.teams.keys()):
        had, has = (set(teams[name].members) if name in teams else set() for teams in (before, new.teams))
        for verb, users in (("join", has - had), ("leave", had - has)):
            if users:
                yield f"{', '.join(sorted(users))} {verb}{'s' if len(users) == 1 else ''} the team {name}"


def effects(old: ClusterSpec, new: ClusterSpec) -> Iterator[str]:
    was, now = old.scheduling(), new.scheduling()
    defaults = now.get("default_teams", {})
    for user in sorted(old.users.keys() & new.users.keys()):
        accounts = [_accounts(each, user) for each in (was, now)]
        if accounts[0] - accounts[1]:
            team = f"the team {defaults[user]}" if user in defaults else "no team"
            yield f"the waiting jobs of {user} then count for {team}. Running ones go on"
    if tighter := [*_tighter_teams(was, now), *_tighter_users(was, now, new.users.keys() - old.users.keys())]:
        yield f"the lower limits of {text.some(tighter, 8)} hold for waiting jobs too. Running ones go on"
    for name in sorted(old.teams):
        if name not in new.teams or gid_of(name, new.teams[name]) != gid_of(name, old.teams[name]):
            yield f"files of the group {name} keep the GID {gid_of(name, old.teams[name])}, which then has no members"


def _accounts(scheduling: Scheduling, user: str) -> set[str | None]:
    return {name for name, team in scheduling.get("teams", {}).items() if user in team["members"]} or {None}


def _is_lower(old: object, new: object) -> bool:
    return isinstance(new, int) and (not isinstance(old, int) or new < old)


def _tighter_teams(was: Scheduling, now: Scheduling) -> Iterator[str]:
    for name, team in sorted(now.get("teams", {}).items()):
        earlier = was.get("teams", {}).get(name)
        if _is_lower(earlier.get("gpus") if earlier else None, team.get("gpus")):
            yield f"the team {name}"


def _tighter_users(was: Scheduling, now: Scheduling, newcomers: set[str]) -> Iterator[str]:
    for user, limits in sorted(now["limits"].items()):
        earlier = was["limits"].get(user, {})
        if user not in newcomers and any(_is_lower(earlier.get(key), value) for key, value in limits.items()):
            yield user
