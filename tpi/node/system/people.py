"""Who is who on a cluster. A leaver has no account, and is still known by their folder of jobs."""

import contextlib
import os
import pwd

from tpi import text
from tpi.formats import layout
from tpi.formats.descriptor import Account

OPERATOR = "tpi"  # Runs the jobs of an admin who has no entry in `users`.

Users = dict[str, Account]


def has_sudo(users: Users, name: str) -> bool:
    return name == OPERATOR or (name in users and users[name]["sudo"])


def admins(keys: list[str], users: Users) -> list[str]:
    """Names for the holders of these keys: their accounts, or else the keys' comments or last characters."""
    accounts = {key.split()[1]: name for name, user in users.items() for key in user["keys"]}
    named = (accounts.get(data) or " ".join(comment) or f"…{data[-12:]}" for _, data, *comment in map(str.split, keys))
    return list(dict.fromkeys(map(text.printable, named)))


def has_an_admins_key(keys: list[str], users: Users, name: str) -> bool:
    own = {key.split()[1] for key in users[name]["keys"]} if name in users else set()
    return any(key.split()[1] in own for key in keys)


def uid_of(name: str) -> int:
    """The UID of a user or a leaver, from their folder of jobs. Only root can make or give away those."""
    return (layout.JOBS / name).lstat().st_uid


def name_of(uid: int) -> str | None:
    """The user or leaver who has this UID."""
    with contextlib.suppress(KeyError):  # No account has it.
        return pwd.getpwuid(uid).pw_name
    with contextlib.suppress(FileNotFoundError):  # This machine has no state volume.
        return next((name for name in os.listdir(layout.JOBS) if uid_of(name) == uid), None)
    return None


def owner_name(by_slurm: str, uid: int) -> str:
    """The name of a job's owner. Slurm calls a leaver nobody, or gives their UID."""
    if by_slurm == "nobody" or by_slurm.isdecimal():
        return name_of(uid) or by_slurm
    return by_slurm


def has_left(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except KeyError:
        return (layout.JOBS / name).is_dir()
    return False
