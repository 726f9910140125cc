"""What a cluster is doing, for operators who are about to stop or remove part of it."""

import logging
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor

from tpi import providers, text
from tpi.errors import Refused, TpiError, Unreachable
from tpi.formats import operator_verbs, stopping
from tpi.formats.bucket_uploads import MountUsersRequest
from tpi.formats.descriptor import Descriptor
from tpi.formats.operator_verbs import ActiveJob
from tpi.formats.stopping import ProtectRequest
from tpi.formats.storage_descriptor import Mount
from tpi.formats.wire import Empty, Reply, Request, Verb
from tpi.node.jobs.records import JOB_ID
from tpi.remote import keys, session, ssh

log = logging.getLogger(__name__)

# Set to a cluster's UUID, this tells its guard that the user has agreed to end its jobs. It lifts no protection.
DESTROY_WHILE_BUSY = "TPI_DESTROY_BUSY_CLUSTER"
MAY_START = "TPI_START_CLUSTER"  # Set to the id of a stopped cluster, this lets an update rent machines for it.
BEHIND = "tpi:behind, until `tpi cluster start`"  # Slurm's reason for a node that slept through an update.


def root_route(cluster: Descriptor) -> ssh.Route:
    """The way to a cluster as root, with an admin's key."""
    return ssh.Route(cluster, keys.as_admin(cluster)).as_user("root")


def ask(cluster: Descriptor, verb: Verb[Request, Reply], request: Request, *, on: str | None = None) -> Reply:
    """Make a request as root, by default of the login node. It is repeated if the connection drops."""
    route = root_route(cluster)
    return session.retrying(lambda: session.ask(route, verb, request, on=on))


def ask_each(cluster: Descriptor, verb: Verb[Request, Reply], request: Request, nodes: list[str]) -> dict[str, Reply]:
    """Make the same request of several nodes at once. Gives each one's reply."""
    with ThreadPoolExecutor(16) as pool:
        return dict(zip(nodes, pool.map(lambda node: ask(cluster, verb, request, on=node), nodes), strict=True))


def power_states(cluster: Descriptor) -> dict[str, bool]:
    """For each of a cluster's nodes that exists, whether it is powered on."""
    return providers.machines_of(cluster).running([node.name for node in cluster.nodes])


def is_on(cluster: Descriptor, node: str | None = None) -> bool:
    """Whether this node, or any, is powered on."""
    machines = providers.machines_of(cluster)
    running = machines.running([node or cluster.login.name])
    if not running:
        machines.require_right_place(cluster)
    return running.get(node, False) if node else any(running.values())


def jobs(cluster: Descriptor) -> list[ActiveJob]:
    """Everyone's running and queued Slurm jobs. A cluster that is powered off has none."""
    if not is_on(cluster):
        return []
    found = ask(cluster, operator_verbs.ACTIVITY, Empty())["jobs"]
    return with_login_node(cluster, found) if cluster.traits.ephemeral_nodes else found


def with_login_node(cluster: Descriptor, found: list[ActiveJob]) -> list[ActiveJob]:
    """A job that is not tpi's may have an srun or salloc on the login node, which would end if that were replaced."""
    return [
        job | {"nodes": list(dict.fromkeys([*job["nodes"], cluster.login.name]))}
        if job["nodes"] and not JOB_ID.fullmatch(job["name"])
        else job
        for job in found
    ]


def on_nodes(found: list[ActiveJob], nodes: Iterable[str]) -> list[ActiveJob]:
    """The jobs that run on any of these nodes."""
    wanted = set(nodes)
    return [job for job in found if wanted.intersection(job["nodes"])]


def describe_jobs(found: list[ActiveJob]) -> str:
    """Such as "2 unfinished jobs: train (alice), test (bob)"."""
    names = (f"{text.printable(job['name'])} ({job['user']})" for job in found)
    return f"{text.count(len(found), 'unfinished job')}: {text.some(names)}"


def in_the_way(found: list[ActiveJob], nodes: Iterable[str], groups: Collection[str]) -> list[ActiveJob]:
    """The jobs that run on any of these nodes, or wait for any of these groups, and so were sized for it."""
    running = on_nodes(found, nodes)
    return [job for job in found if job in running or set(job.get("groups", groups)).intersection(groups)]


def refuse_to_disturb(cluster: Descriptor, found: list[ActiveJob], going: list[str], lost: Collection[str]) -> None:
    """Raise if an edit would harm any of these jobs.

    `going` are the nodes that it removes or changes, and `lost` the groups that go or get another instance type.
    """
    if harmed := in_the_way(found, going, lost):
        raise Refused(
            f"This would remove or change nodes that have {describe_jobs(harmed)}. Cancel them, or let "
            f"`tpi cluster edit {cluster.id} … --wait` wait for them."
        )


def refuse_if_in_use(cluster: Descriptor, mounts: list[Mount], nodes: list[str]) -> None:
    """Raise if any of these mounts is in use on any of these nodes. A worker that is out of reach keeps its mounts."""
    if not mounts:
        return

    def users_on(node: str) -> dict[str, list[str]]:
        try:
            return ask(cluster, operator_verbs.MOUNT_USERS, MountUsersRequest(mounts=mounts), on=node)["users"]
        except Unreachable as error:
            if node == cluster.login.name:
                raise
            log.warning("Cannot tell what %s has in use: %s", node, error)
            return {}

    existing = [node.name for node in cluster.nodes if node.name in nodes]
    with ThreadPoolExecutor(16) as pool:
        found = dict(zip(existing, pool.map(users_on, existing), strict=True))
    for mount in mounts:
        users = [f"{user} on {node}" for node, each in found.items() for user in each.get(mount["id"], ())]
        if users:
            raise Refused(
                f"storage: {mount['path']} is in use by {text.printable(text.some(users))}. It stays as it is."
            )


def send_protection(cluster: Descriptor, protected: bool) -> None:
    """Tell a running cluster whether it has deletion protection, so that it refuses a teardown at once.

    This never fails. A cluster that cannot be told may stop for a teardown, but its guard still refuses the destroy.
    """
    try:
        if is_on(cluster, cluster.login.name):
            session.ask(root_route(cluster), stopping.PROTECT, ProtectRequest(protected=protected))
    except TpiError as error:
        log.warning("Cannot tell '%s' of its deletion protection: %s", cluster.id, error)


def fill_archive(cluster: Descriptor) -> None:
    """Have a running cluster save its finished jobs to its archive, if it has one. Raises unless all are there."""
    if cluster.archive and is_on(cluster, cluster.login.name):
        try:
            ask(cluster, operator_verbs.ARCHIVE, Empty())
        except TpiError as error:
            raise TpiError(
                f"Not all jobs of '{cluster.id}' could be saved to '{cluster.archive['id']}': {error}."
            ) from None
