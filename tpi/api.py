"""The library's public face, for what spans layers. The CLI and the dashboard call this.

Most pushes go to a cluster that is running, so `tpi.lifecycle` is imported only once one turns out to need it.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from tpi.formats.descriptor import Descriptor
from tpi.formats.job_status import QueuedJob
from tpi.jobs import push as job_push
from tpi.jobs.progress import Reporter
from tpi.jobs.push import ClusterControl, Confirm
from tpi.node.jobs.job_secrets import SecretFile
from tpi.spec.job import JobSpec


def _lifecycle() -> ClusterControl:
    from tpi.lifecycle import job_clusters

    return job_clusters


class _LazyControl:
    def start_if_stopped(self, cluster: Descriptor, reporter: Reporter) -> bool:
        return _lifecycle().start_if_stopped(cluster, reporter)

    def prepare_teardown(self, cluster: Descriptor, confirm: Confirm, reporter: Reporter) -> Descriptor:
        return _lifecycle().prepare_teardown(cluster, confirm, reporter)

    def cluster_for(
        self, job: str, spec: JobSpec, confirm: Confirm, reporter: Reporter
    ) -> AbstractContextManager[Descriptor]:
        return _lifecycle().cluster_for(job, spec, confirm, reporter)


def push(
    path: Path,
    cluster_id: str | None = None,
    *,
    overrides: Mapping[str, object] = {},
    job_id: str | None = None,
    teardown: bool = False,
    confirm: Confirm | None = None,
    reporter: Reporter | None = None,
) -> QueuedJob:
    """`tpi.jobs.push.push`, which from here can also start the job's cluster, or make one for it."""
    return job_push.push(
        path,
        cluster_id,
        overrides=overrides,
        job_id=job_id,
        teardown=teardown,
        confirm=confirm,
        reporter=reporter,
        control=_LazyControl(),
    )


def push_temporary(
    spec: JobSpec,
    folder: Path,
    cluster_id: str,
    *,
    job_id: str | None = None,
    held: Mapping[str, SecretFile] = {},
    reporter: Reporter | None = None,
) -> QueuedJob:
    """`tpi.jobs.push.push_temporary`, which from here can also start the job's cluster."""
    return job_push.push_temporary(
        spec, folder, cluster_id, job_id=job_id, held=held, reporter=reporter, control=_LazyControl()
    )
