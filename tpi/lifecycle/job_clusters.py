"""Starting a cluster for a push, or making one for it. This module is a `tpi.jobs.push.ClusterControl`."""

import contextlib
import logging
from collections.abc import Iterator

from tpi.clusters import activity, pending_teardowns, stop_reason
from tpi.errors import TpiError, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.jobs.progress import Reporter
from tpi.lifecycle import power, teardown, teardown_cleanup
from tpi.remote import keys
from tpi.spec.job import JobSpec
from tpi.text import Confirm
from tpi.workspace.folder import Workspace

log = logging.getLogger(__name__)


def prepare_teardown(cluster: Descriptor, confirm: Confirm, reporter: Reporter) -> Descriptor:
    """Get a cluster ready for a job after which it goes."""
    start_if_stopped(cluster, reporter)
    return teardown.prepare(Workspace.current(), cluster, confirm, reporter.note)


@contextlib.contextmanager
def cluster_for(job: str, spec: JobSpec, confirm: Confirm, reporter: Reporter) -> Iterator[Descriptor]:
    """Make a cluster for one job, and destroy it again if the push fails."""
    workspace = Workspace.current()
    cluster = teardown.make_for(workspace, job, spec, confirm, reporter.note)
    try:
        yield cluster
    except Unreachable:  # The job may be queued. If it is not, the cluster stops by itself.
        raise
    except TpiError:
        reporter.note("The push failed, so the cluster goes again.")
        teardown_cleanup.destroy(workspace, cluster, reporter.note)
        raise


def start_if_stopped(cluster: Descriptor, reporter: Reporter) -> bool:
    """Start a cluster that is stopped, and give whether this did. Anyone but an operator is told who can."""
    try:
        if cluster.is_connected or activity.is_on(cluster, cluster.login.name):
            return False
    except TpiError as error:  # With no cloud credentials, there is no telling.
        log.info("Cannot tell whether '%s' is on: %s", cluster.id, error)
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
