"""The `users` and `limits` keys of a cluster's stack file."""

import base64
import re

from pydantic import Field

from tpi.spec import names
from tpi.spec.reading import Model
from tpi.spec.values import Count, Priority, PublicKeys, Seconds, Text

# Users and groups that Debian, Ubuntu, Slurm or tpi itself already have.
_SYSTEM_NAMES = """
    _apt adm audio backup bin cdrom crontab daemon dialout dip disk fax floppy games input irc kmem kvm list
    lp mail man messagebus munge news nobody nogroup operator plugdev proxy render root sasl sgx shadow slurm
    src sshd staff sudo sync sys tape tty users utmp uucp video voice www-data
"""


def check_user_name(name: str) -> str:
    if not re.fullmatch(r"[a-z_][a-z0-9_.-]{0,31}", name):
        raise ValueError("a user's name has up to 32 lower-case letters, digits, dots, dashes and underscores.")
    if name in _SYSTEM_NAMES.split() or name == names.OPERATOR_USER or name.startswith(("tpi-", "systemd-")):
        raise ValueError("the system uses this name. Choose another.")
    return name


class Limits(Model):
    gpus: Count | None = Field(None, ge=0)  # In use at once.
    priority: Priority | None = None
    time: Seconds | None = None  # Of a job.


class UserSpec(Model):
    keys: PublicKeys = Field(min_length=1)
    sudo: bool = False
    uid: Count | None = Field(None, ge=1000, le=names.LAST_UID)
    limits: Limits = Limits()
    default_team: Text | None = None  # For someone who is in several.


def require_distinct_uids(users: dict[str, UserSpec]) -> None:
    owners = {names.uid_of(names.OPERATOR_USER): names.OPERATOR_USER}
    for name, user in users.items():
        uid = user.uid or names.uid_of(name)
        if (other := owners.setdefault(uid, name)) != name:
            raise ValueError(f"'{name}' and '{other}' would both have UID {uid}. Give '{name}' a `uid`.")


def require_distinct_keys(users: dict[str, UserSpec]) -> None:
    owners: dict[bytes, str] = {}
    for name, user in users.items():
        for index, key in enumerate(user.keys):
            if (other := owners.setdefault(base64.b64decode(key.split()[1]), name)) != name:
                raise ValueError(
                    f"{name}.keys[{index}] is also a key of '{other}', so its holder could act as both, and "
                    "would keep access when one is removed. Give each account keys of its own."
                )
