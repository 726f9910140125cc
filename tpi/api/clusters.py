"""What a job may need of its cluster: to be started, made or torn down.

Most jobs go to a cluster that is running, so `tpi.lifecycle` is imported only once one turns out to need it.
"""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from tpi.formats.descriptor import Descriptor
from tpi.jobs.progress import Reporter
from tpi.text import Confirm

if TYPE_CHECKING:
    from tpi.jobs.push import ClusterControl
    from tpi.spec.job import JobSpec


def _lifecycle() -> "ClusterControl":
    from tpi.lifecycle import job_clusters

    return job_clusters


class LazyControl:
    """A `tpi.jobs.push.ClusterControl`."""

    def start_if_stopped(self, cluster: Descriptor, reporter: Reporter) -> bool:
        return _lifecycle().start_if_stopped(cluster, reporter)

    def prepare_teardown(self, cluster: Descriptor, confirm: Confirm, reporter: Reporter) -> Descriptor:
        return _lifecycle().prepare_teardown(cluster, confirm, reporter)

    def cluster_for(
        self, job: str, spec: "JobSpec", confirm: Confirm, reporter: Reporter
    ) -> AbstractContextManager[Descriptor]:
        return _lifecycle().cluster_for(job, spec, confirm, reporter)


def prepare_teardown_after(job: str, confirm: Confirm, reporter: Reporter) -> None:
    from tpi.jobs import client
    from tpi.lifecycle.teardown import prepare
    from tpi.workspace.folder import Workspace

    if "archived_for" not in (cluster := client.cluster_of(job)).site:
        prepare(Workspace.current(), cluster, confirm, reporter.note)


def finish_teardown_after(job: str, reporter: Reporter) -> None:
    """Destroy what is left of a cluster that has torn itself down for this job, since its disks still bill."""
    from tpi.clusters import pending_teardowns

    if pending_teardowns.watched():
        from tpi.lifecycle import teardown_cleanup

        teardown_cleanup.clean_up(reporter.note, job=job)
