"""What a cluster is doing, for those who are about to stop or remove part of it."""

import contextlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tpi import providers, text
from tpi.errors import Refused, TpiError
from tpi.formats.descriptor import Descriptor
from tpi.node.jobs.records import JOB_ID
from tpi.remote import keys, session, ssh

# Set to a cluster's UUID, this tells its guard that the user has agreed to end its jobs. It lifts no protection.
OVERRIDE = "TPI_DESTROY_BUSY_CLUSTER"
MAY_START = "TPI_START_CLUSTER"  # Set to the id of a stopped cluster, this lets an update rent machines for it.
FOR_UPDATE = "tpi:update"  # Slurm's reason for a node that tpi drained, and so may resume.
BEHIND = "tpi:behind, until `tpi cluster start`"  # And for one that slept through an update.

Job = dict[str, Any]


def ask(cluster: Descriptor, verb: str, **request: Any) -> dict[str, Any]:
    """One of `node.operate`'s requests, as root."""
    route = ssh.Route(cluster, keys.as_admin(cluster)).as_user("root")
    return session.retrying(lambda: session.call(route, verb, **request))


def is_on(cluster: Descriptor, node: str | None = None) -> bool:
    """Whether this node, or any, is powered on."""
    machines = providers.machines_of(cluster)
    if not (running := machines.running([node or cluster.login.name])):
        machines.require_right_place(cluster)
    return running.get(node, False) if node else any(running.values())


def jobs(cluster: Descriptor) -> list[Job]:
    """Everyone's running and queued Slurm jobs. A cluster that is powered off has none."""
    found: list[Job] = ask(cluster, "activity")["jobs"] if is_on(cluster) else []
    if cluster.traits.ephemeral_nodes:
        for job in found:
            # Its srun or salloc would end with the login node's pod.
            if job["nodes"] and not JOB_ID.fullmatch(job["name"]):
                job["nodes"] = list(dict.fromkeys([*job["nodes"], cluster.login.name]))
    return found


def on_nodes(found: list[Job], nodes: Iterable[str]) -> list[Job]:
    wanted = set(nodes)
    return [job for job in found if wanted.intersection(job["nodes"])]


def summary(found: list[Job]) -> str:
    names = (f"{text.printable(job['name'])} ({job['user']})" for job in found)
    return f"{text.count(len(found), 'unfinished job')}: {text.some(names)}"


def refuse_to_disturb(cluster: Descriptor, found: list[Job], going: list[str], retyped: bool) -> None:
    """Jobs that wait were sized for the old type too."""
    if harmed := found if retyped else on_nodes(found, going):
        raise Refused(
            f"This would remove or change nodes that have {summary(harmed)}. Cancel them, or let "
            f"`tpi cluster edit {cluster.id} … --wait` wait for them."
        )


def refuse_if_in_use(cluster: Descriptor, mounts: list[dict[str, Any]], nodes: list[str]) -> None:
    nodes = [node.name for node in cluster.nodes if node.name in nodes] if mounts else []
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda node: ask(cluster, "mount-users", on=node, mounts=mounts)["users"], nodes))
    for mount in mounts:
        if users := [
            f"{user} on {node}" for node, found in zip(nodes, replies, strict=True) for user in found[mount["id"]]
        ]:
            raise Refused(
                f"storage: {mount['path']} is in use by {text.printable(text.some(users))}. It stays as it is."
            )


def tell_protection(cluster: Descriptor, protected: bool) -> None:
    """So that it refuses a teardown at once. If it cannot be told, it may stop, but the guard refuses the destroy."""
    with contextlib.suppress(TpiError):
        if is_on(cluster, cluster.login.name):
            session.call(ssh.Route(cluster, keys.as_admin(cluster)).as_user("root"), "protect", protected=protected)


def fill_archive(cluster: Descriptor) -> None:
    """Raises unless every finished job of a running cluster that has an archive is in there."""
    if cluster.archive and is_on(cluster, cluster.login.name):
        try:
            ask(cluster, "archive")
        except TpiError as error:
            raise TpiError(
                f"Not all jobs of '{cluster.id}' could be saved to '{cluster.archive['id']}': {error}."
            ) from None
