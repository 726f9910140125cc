"""What an admin can still do with the jobs of someone who no longer has an account."""

import os

from tpi.errors import TpiError
from tpi.formats import layout
from tpi.node.system import people


def become(user: str) -> None:
    """Go on as this user, as `sudo -u` would if it did not refuse a UID that has no account.

    Root stays the saved UID, which no program that this starts inherits. `stop_requests.ask_root` uses
    it in place of sudo.
    """
    if os.getuid() or user not in os.listdir(layout.JOBS) or not people.has_left(user):
        raise TpiError(f"Cannot act for '{user}': that takes root, and someone whose account has been removed.")
    uid = people.uid_of(user)
    os.setgroups([layout.USERS_GID])
    os.setgid(uid)
    os.setresuid(uid, uid, 0)
