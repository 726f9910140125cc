"""Each team's Unix group."""

import grp
from collections.abc import Iterator
from pathlib import Path

from tpi.errors import TpiError
from tpi.files import read_or_empty, write_if_changed
from tpi.formats.descriptor import Account

MADE = Path("/etc/tpi/teams")  # The groups that tpi has made, one on each line. It touches no other.

Command = tuple[str, ...]


def _wanted(users: dict[str, Account]) -> dict[str, tuple[int, set[str]]]:
    """Each group's GID and members."""
    groups: dict[str, tuple[int, set[str]]] = {}
    for user, account in users.items():
        for name, gid in account.get("groups", {}).items():
            groups.setdefault(name, (gid, set()))[1].add(user)
    return groups


def _made() -> dict[str, grp.struct_group]:
    names = read_or_empty(MADE).split()
    return {group.gr_name: group for group in grp.getgrall() if group.gr_name in names} if names else {}


def check_free(gids: dict[str, int], leaving: set[str]) -> None:
    """Raise if another group has a team's name or GID. The own groups of the users who are `leaving` go with them."""
    ours = _made().keys() | leaving
    for name, gid in gids.items():
        for group in (group for group in grp.getgrall() if group.gr_name not in ours):
            if group.gr_name == name:
                raise TpiError(f"teams.{name}: this node already has a group of that name. Choose another.")
            if group.gr_gid == gid:
                raise TpiError(f"teams.{name}: GID {gid} belongs to the group '{group.gr_name}'. Give it a `gid`.")


def gids_of(users: dict[str, Account]) -> dict[str, int]:
    return {name: gid for name, (gid, _) in _wanted(users).items()}


def removals(users: dict[str, Account]) -> list[Command]:
    """These come before new accounts are made, of which one may take such a name."""
    gids = gids_of(users)
    return [("groupdel", name) for name, group in _made().items() if gids.get(name) != group.gr_gid]


def additions(users: dict[str, Account]) -> Iterator[Command]:
    """These come after that."""
    wanted = _wanted(users)
    if wanted or MADE.exists():
        write_if_changed(MADE, "".join(f"{name}\n" for name in sorted(wanted)))
    made = _made()
    for name, (gid, members) in wanted.items():
        if name not in made:
            yield "groupadd", f"--gid={gid}", name
        if name not in made or set(made[name].gr_mem) != members:
            yield "gpasswd", f"--members={','.join(sorted(members))}", name


def differences(users: dict[str, Account]) -> Iterator[str]:
    """What has been changed by hand."""
    made = _made()
    for name, (gid, members) in sorted(_wanted(users).items()):
        if name not in made or made[name].gr_gid != gid:
            yield f"the group {name} {'was given another GID' if name in made else 'was deleted'}"
            continue
        now = set(made[name].gr_mem)
        yield from (f"{user} was added to the group {name}" for user in sorted(now - members))
        yield from (f"{user} was taken out of {name}" for user in sorted(members - now))
