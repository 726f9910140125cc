"""The workers that an update could not reach. Each has a note on the state volume, until an update has.

While a node has one, the login node keeps it drained, its sshd admits only admins, and its slurmd does not start.
"""

import os
from pathlib import Path

from tpi.files import write_atomic
from tpi.formats import layout
from tpi.formats.descriptor import Descriptor

REASON = "tpi:missed an update"  # Slurm's, for the drain.


def note_file(node: str) -> Path:
    """The file that says why a node was not reached."""
    return layout.MISSED / node


def add(node: str, why: str) -> None:
    layout.MISSED.mkdir(exist_ok=True)
    write_atomic(note_file(node), why)


def nodes(cluster: Descriptor) -> list[str]:
    """The cluster's nodes that have a note. One that has left the cluster keeps its note, for the next of its name."""
    try:
        noted = set(os.listdir(layout.MISSED))
    except FileNotFoundError:
        return []
    return [node.name for node in cluster.nodes if node.name in noted]
