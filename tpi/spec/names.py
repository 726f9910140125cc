"""Ids, node names and account names."""

import re
import zlib
from collections.abc import Iterable

from tpi.errors import BadInput
from tpi.node.system import people

MAX_ID = 40
MAX_NODE_NAME = 52  # What Kubernetes allows a StatefulSet, and less than a host name may have.
ADMIN_USER = "tpi-admin"  # Provisions the nodes.
OPERATOR_USER = people.OPERATOR

# Rootless containers have only 65,536 ids.
FIRST_UID, LAST_UID = 10_000, 59_999


def check_id(name: str, others: Iterable[str] = ()) -> str:
    """Refuse an id that cannot be part of a host name, or that another stack's node could be called."""
    if len(name) > MAX_ID or not re.fullmatch(r"[a-z]([a-z0-9-]*[a-z0-9])?", name):
        tidy = re.sub(r"^[^a-z]+|[^a-z0-9]+$", "", re.sub(r"[^a-z0-9]+", "-", name.lower())[:MAX_ID])
        raise BadInput(
            f"'{name}' cannot be an id: use up to {MAX_ID} lower-case letters, digits and dashes, "
            "starting with a letter." + (f" Did you mean '{tidy}'?" if tidy else "")
        )
    for other in others:
        if cluster_of(name) == other or cluster_of(other) == name:
            short, long = sorted((name, other), key=len)
            raise BadInput(f"'{name}' cannot be an id beside '{other}': '{long}' names a node of '{short}'.")
    return name


def jumphost(cluster: str) -> str:
    return f"{cluster}-jumphost"


def worker(cluster: str, index: int) -> str:
    return f"{cluster}-{index}"


def group_worker(cluster: str, group: str, index: int) -> str:
    """No other cluster can have a node of this name. One called CLUSTER-GROUP would, without the `n`."""
    return f"{cluster}-{group.replace('-', '')}-n{index}"


def cluster_for(job: str) -> str:
    """The id of the cluster that is made for one job or sweep."""
    return f"job-{job[2:]}"


def cluster_of(node: str) -> str | None:
    """The id of the cluster that would have a node of this name."""
    match = re.fullmatch(r"(.+)-(?:jumphost|\d+|[a-z][a-z0-9]*-n\d+)", node)
    return match[1] if match else None


def uid_of(user: str) -> int:
    """The same on every cluster, so that files on a shared volume keep their owner. Must never change."""
    return FIRST_UID + zlib.crc32(user.encode()) % (LAST_UID - FIRST_UID + 1)
