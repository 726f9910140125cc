"""The cluster that a push goes to: one that is named, perhaps started first, or one that is made for the job."""

import os
from collections.abc import Callable
from typing import TypeVar

from tpi.clusters import known
from tpi.errors import TpiError, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.jobs.progress import Reporter
from tpi.jobs.submission import Order
from tpi.remote import keys
from tpi.workspace.folder import Workspace

T = TypeVar("T")
Confirm = Callable[[str], None]


def push_to(
    cluster_id: str | None, order: Order, push: Callable[[Descriptor], T], confirm: Confirm, reporter: Reporter
) -> T:
    workspace = Workspace.current()
    if cluster_id or os.environ.get("TPI_CLUSTER_ID") or not order.spec.instance_type:
        cluster = known.choose(cluster_id)
        if order.request["teardown"]:
            from tpi.lifecycle import teardown

            start_if_stopped(cluster, reporter)
            cluster = teardown.prepare(workspace, cluster, confirm, reporter.note)
        return push(cluster)

    from tpi.lifecycle import teardown

    order.request["teardown"] = True
    cluster = teardown.make_for(workspace, order.id, order.spec, confirm, reporter.note)
    try:
        return push(cluster)
    except Unreachable:  # The job may be queued. If it is not, the cluster stops by itself.
        raise
    except TpiError:
        reporter.note("The push failed, so the cluster goes again.")
        teardown.destroy(workspace, cluster, reporter.note)
        raise


def start_if_stopped(cluster: Descriptor, reporter: Reporter) -> bool:
    """Whether this started it. Anyone but an operator is told who can."""
    from tpi.clusters import activity, pending_teardowns, stop_reason
    from tpi.lifecycle import power

    try:
        if cluster.is_connected or activity.is_on(cluster, cluster.login.name):
            return False
    except TpiError:  # With no cloud credentials, there is no telling.
        return False
    if not keys.is_admin(cluster):
        raise TpiError(f"'{cluster.id}' is stopped. {keys.who_can_start(cluster)}")
    workspace = Workspace.current()
    if stop_reason.awaits_destroy(stop_reason.read(cluster)):
        pending_teardowns.watch(cluster, workspace)
        raise TpiError(
            f"'{cluster.id}' has been torn down. `tpi cluster destroy {cluster.id}` removes what is left, and "
            f"`tpi cluster create --name {cluster.id}` makes it anew."
        )
    price = f", at about ${cluster.price_per_hour:,.2f} an hour" if cluster.price_per_hour else ""
    reporter.note(f"'{cluster.id}' is stopped. Starting it{price}.")
    power.start(workspace, cluster.id, reporter.note)
    return True
