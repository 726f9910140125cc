"""The `teams` key of a cluster's stack file."""

import re
import zlib

from pydantic import Field, field_validator

from tpi import text
from tpi.formats import layout
from tpi.formats.descriptor import Team
from tpi.spec.reading import Model
from tpi.spec.users import UserSpec, check_user_name
from tpi.spec.values import Count, Texts, repeated

# Above every user's own group, and below the ids that Debian gives to packages.
FIRST_GID, LAST_GID = layout.USERS_GID + 1, 62_999

# Groups that would give their members rights on some machines, and words that sacctmgr takes for something else.
_RESERVED = """
    admin all clock docker fuse incus incus-admin libvirt lxd mysql netdev none polkitd rdma ssh ssl-cert syslog ubuntu
    wheel
"""


def check_team_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,31}", name):
        raise ValueError("a team's name has up to 32 lower-case letters, digits, dashes and underscores.")
    if name in _RESERVED.split():
        raise ValueError("the system uses this name. Choose another.")
    return check_user_name(name)


class TeamLimits(Model):
    gpus: Count | None = Field(None, ge=0, le=1_000_000)  # In use at once, by all its jobs together.


class TeamSpec(Model):
    members: Texts
    shares: Count = Field(1, ge=1, le=1_000_000)
    limits: TeamLimits = TeamLimits()
    gid: Count | None = Field(None, ge=FIRST_GID, le=LAST_GID)

    @field_validator("members")
    @classmethod
    def _once_each(cls, members: list[str]) -> list[str]:
        if twice := repeated(members):
            raise ValueError(f"'{twice}' is listed twice.")
        return members

    def stored(self) -> Team:
        team = Team(members=sorted(self.members), shares=self.shares)
        if self.limits.gpus is not None:
            team["gpus"] = self.limits.gpus
        return team


def gid_of(name: str, team: TeamSpec) -> int:
    """The same on every cluster, so that files on a shared volume keep their group. Must never change."""
    return team.gid or FIRST_GID + zlib.crc32(name.encode()) % (LAST_GID - FIRST_GID + 1)


def require_consistent(teams: dict[str, TeamSpec], users: dict[str, UserSpec]) -> None:
    """Raise ValueError unless the teams and the users fit each other."""
    owners: dict[int, str] = {}
    for name, team in teams.items():
        if name in users:
            raise ValueError(f"teams.{name}: the user '{name}' has a Unix group of this name. Choose another.")
        if (other := owners.setdefault(gid := gid_of(name, team), name)) != name:
            raise ValueError(f"teams.{name}: '{name}' and '{other}' would both have GID {gid}. Give one a `gid`.")
        for member in team.members:
            if member not in users:
                advice = text.suggest(member, users) or " Add them there, or take them out of the team."
                raise ValueError(f"teams.{name}.members: '{text.printable(member)}' is not in `users`.{advice}")
    for name, user in users.items():
        own = [each for each, team in teams.items() if name in team.members]
        if user.default_team is not None and user.default_team not in own:
            advice = f"Choose {' or '.join(own)}." if own else "Add them to its `members`, or remove this key."
            raise ValueError(f"users.{name}.default_team: '{name}' is not in '{user.default_team}'. {advice}")
