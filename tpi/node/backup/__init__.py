"""Backing up homes and jobs with restic, and restoring them. `tpi.formats.backup` has what is stored and sent."""

import os
from collections.abc import Callable

UNDECODABLE = "\ufffd"  # restic lists this in place of each byte of a name that is not UTF-8.

# For systemd. A shutdown ends a backup while the state volume is still there, and people's logins come first.
UNIT_SETTINGS = {"Unit": "After=tpi-mount-state.service network-online.target", "Service": "Nice=10"}

Say = Callable[[str], None]  # Shows a line of progress to whoever asked.


def new_id() -> str:
    """An id for a backup or a restore."""
    return f"b-{os.urandom(6).hex()}"
