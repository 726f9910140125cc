"""Backing up homes and jobs with restic, and restoring them. docs/architecture.md has the bucket's layout."""

import os
from collections.abc import Callable
from typing import Any

FORMAT = 1
FOLDER = "backups"  # In the bucket. Each cluster has a folder in it, named by its UUID.
INDEX, PASSWORD, REPOSITORY = "index.json", "password", "restic"
JOB_NOTES = "backup/jobs.json"  # In each snapshot: how its jobs stood, which only the old cluster's Slurm knew.
UNDECODABLE = "\ufffd"  # restic lists this in place of each byte of a name that is not UTF-8.

# What a restore does about a file that is on the cluster already, and differs.
REFUSE, OVERWRITE, SKIP = "refuse", "overwrite", "skip"

# For systemd. A shutdown ends a backup while the state volume is still there, and people's logins come first.
UNIT_SETTINGS = {"Unit": "After=tpi-mount-state.service network-online.target", "Service": "Nice=10"}

Backup = dict[str, Any]  # An entry of the index.
Say = Callable[[str], None]


def new_id() -> str:
    return f"b-{os.urandom(6).hex()}"
