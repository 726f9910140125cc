"""Finding, awaiting and canceling a plain job: one of sbatch, srun or salloc."""

import os
import shlex
import time
from collections.abc import Callable

from tpi import text
from tpi.clusters import known
from tpi.errors import BadInput, NotFound, TpiError
from tpi.formats import plain_jobs
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_status import Job, jobs_in
from tpi.formats.job_verbs import JobRequest
from tpi.formats.plain_jobs import PlainId
from tpi.jobs import client
from tpi.node.jobs.records import FINAL
from tpi.remote import keys

_LONGEST_PAUSE = 5


def _ask(cluster: Descriptor, job: PlainId) -> Job:
    return jobs_in(client.ask_cluster(cluster, plain_jobs.INFO, JobRequest(id=job.label))["job"])[0]


def _find(job: PlainId, *, surely: bool = False) -> tuple[Descriptor, Job]:
    """The one cluster that has this number. With `surely`, one that does not answer counts as having it too."""
    if named := job.cluster or os.environ.get("TPI_CLUSTER_ID"):
        return (cluster := known.by_id(named)), _ask(cluster, job)
    held, clusters = keys.held(), known.all_clusters()
    clusters = [cluster for cluster in clusters if keys.opens(held, cluster)] or clusters
    if len(clusters) == 1:
        return clusters[0], _ask(clusters[0], job)
    found, silent = [], {}
    for cluster in clusters:
        try:
            found.append((cluster, _ask(cluster, job)))
        except NotFound:
            continue
        except TpiError as error:
            silent[cluster.id] = str(error)
    if not found:
        raise NotFound("\n".join([f"No cluster has a recent job {job.id}. See `tpi job list`.", *silent.values()]))
    if len(names := [cluster.id for cluster, _ in found] + list(silent) * surely) > 1:
        raise BadInput(f"{job.id} may be a job of {text.some(names)}. Say which, as in {job.id}@{names[0]}.")
    return found[0]


def info(job: PlainId) -> Job:
    return _find(job)[1]


def wait(job: PlainId, on_tick: Callable[[], object]) -> Job:
    """The job once it has ended. `on_tick` is called several times a second, and can raise to end this."""
    (cluster, found), pauses = _find(job), 0
    while found["status"] not in FINAL:
        for _ in range(min(pauses := pauses + 2, _LONGEST_PAUSE * 10)):
            on_tick()
            time.sleep(0.1)
        found = _ask(cluster, job)
    return found


def cancel(job: PlainId) -> tuple[Job, bool]:
    """As scancel. Gives the job, and whether it had not ended already."""
    reply = client.ask_cluster(_find(job, surely=True)[0], plain_jobs.CANCEL, JobRequest(id=job.label))
    return jobs_in(reply["job"])[0], not reply.get("already_ended")


def how_to_read(job: Job) -> str:
    """Where a job's output is, as a sentence."""
    if file := job.get("log_file"):
        return f"Follow its output with `tpi ssh {job['cluster']} -- tail -f {text.printable(shlex.quote(file))}`."
    return "Its output is where --output put it: for sbatch, by default slurm-NUMBER.out where it was submitted."


def has_no_log(job: PlainId) -> BadInput:
    return BadInput(f"{job.id} is a plain Slurm job, so tpi keeps no log of it. {how_to_read(info(job))}")
