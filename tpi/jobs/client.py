"""Finding a job's cluster, and the simple requests about jobs."""

import concurrent.futures
import logging
import os
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from tpi.clusters import known, pending_teardowns, permissions, stop_reason
from tpi.errors import BadInput, NotFound, NotYours, TpiError, Unreachable
from tpi.formats import job_verbs
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_record import DEFAULT_GRACE
from tpi.formats.job_status import Job, JobOrSweep, jobs_in
from tpi.formats.job_verbs import CancelReply, CancelRequest, CollectRequest, InfoRequest, JobRequest, ListRequest
from tpi.formats.scalars import SUMMARIES, SummariesReply, SummariesRequest
from tpi.formats.wire import Reply, Request, Verb
from tpi.jobs import archives, index, ranking
from tpi.jobs.progress import Reporter
from tpi.node.jobs.records import CANCELING, FINAL, PENDING, RUNNING, is_sweep
from tpi.remote import keys, session, ssh
from tpi.text import suggest
from tpi.workspace.folder import Workspace

log = logging.getLogger(__name__)

T = TypeVar("T")


def route_to(cluster: Descriptor) -> ssh.Route:
    """The way to a cluster as this person, or to its archive if that is where the descriptor came from."""
    if "archived_for" in cluster.site:
        return archives.Route(cluster)
    return ssh.Route(cluster, keys.as_person(cluster))


def _as_self_or_owner(cluster: Descriptor, action: Callable[[ssh.Route], T]) -> T:
    """Run `action`. If the job is another's, an admin or anyone with sudo runs it again as that person."""
    route = route_to(cluster)
    try:
        return action(route)
    except NotYours as refusal:
        account = cluster.users.get(route.user)
        if not account or not account["sudo"]:
            if not keys.is_admin(cluster):
                raise
            route = ssh.Route(cluster, keys.as_admin(cluster))
        return action(route.as_user(refusal.owner, has_left=refusal.owner_has_left))


def on_cluster(cluster: Descriptor, action: Callable[[ssh.Route], T]) -> T:
    """Run `action`; if that fails and someone else has changed the cluster since it was cached, run it again."""
    try:
        return _as_self_or_owner(cluster, action)
    except TpiError as error:
        if isinstance(error, BadInput | NotFound | NotYours) or "archived_for" in cluster.site:
            raise
        latest = next((found for found in known.refreshed(Workspace.current()) if found.uuid == cluster.uuid), None)
        if known.by_uuid(cluster.uuid) is None:
            raise NotFound(f"Cluster '{cluster.id}' has been destroyed. See `tpi cluster list`.") from None
        if latest is None or latest == cluster:
            raise
    return _as_self_or_owner(latest, action)


def on_cluster_of(job: str, action: Callable[[ssh.Route], T]) -> T:
    """Run `action` on a job's cluster, or on its archive if the cluster is off or goes meanwhile."""
    cluster = cluster_of(job)
    try:
        return on_cluster(cluster, action)
    except (Unreachable, NotFound) as error:
        if (
            not cluster.archive
            or "archived_for" in cluster.site
            or (isinstance(error, NotFound) and known.by_uuid(cluster.uuid))
        ):
            raise
        return on_cluster(_in_archive_instead(job, cluster, error), action)


def _in_archive_instead(job: str, cluster: Descriptor, error: TpiError) -> Descriptor:
    """The job's archive in place of a cluster that did not answer, or else `error` with all that is known."""
    workspace, errors = Workspace.current(), list[str]()
    if not cluster.is_connected and (reason := stop_reason.read(cluster)):
        error = Unreachable(f"'{cluster.id}' is stopped: {stop_reason.explain(cluster, reason)}.")
        if stop_reason.awaits_destroy(reason):
            pending_teardowns.watch(cluster, workspace)
    if found := archives.find(workspace, job, errors, cluster.uuid):
        return found
    readable = bool(known.archives(workspace))
    lacking = (
        f"Its archive does not have job {job}."
        if readable
        else "An operator can pull its finished jobs from its archive."
    )
    raise type(error)("\n".join([str(error), *(errors or [lacking])]))


def _asking(verb: Verb[Request, Reply], request: Request) -> Callable[[ssh.Route], Reply]:
    return lambda route: session.retrying(lambda: session.ask(route, verb, request), 2)


def ask_cluster(cluster: Descriptor, verb: Verb[Request, Reply], request: Request) -> Reply:
    """Make a request that is safe to repeat."""
    return on_cluster(cluster, _asking(verb, request))


def ask_about(job: str, verb: Verb[Request, Reply], request: Request) -> Reply:
    """Make a request that is safe to repeat, of whichever cluster or archive has this job."""
    return on_cluster_of(job, _asking(verb, request))


def cluster_of(job: str) -> Descriptor:
    """The cluster that has a job, or its archive. Raises NotFound if there is none."""
    pushed, errors = index.find(job), list[str]()
    if cluster := next(_candidates(job, pushed, errors), None):
        return cluster
    if pushed and (not errors or not known.by_uuid(pushed.uuid)):
        gone = f"Job {job} was pushed to cluster '{pushed.cluster}', which has since been destroyed."
        raise NotFound("\n".join([gone, *errors]))
    raise NotFound("\n".join([f"No cluster has a job {job} of yours. See `tpi job list`.", *errors]))


def _candidates(job: str, pushed: index.Pushed | None, errors: list[str]) -> Iterator[Descriptor]:
    """Where a job is, best first. Each step costs more than the one before, and is taken only if need be.

    A restore from a backup copies a job. The copy counts if TPI_CLUSTER_ID names its cluster, or the original has gone.
    """
    yield from _chosen_copies(job, pushed)
    for uuid in (pushed.uuid if pushed else None, index.seen.get(job)):
        if uuid and (cluster := known.by_uuid(uuid)):
            yield cluster
    yield from _by_asking(job, pushed, errors)
    if archived := archives.find(Workspace.current(), job, errors, pushed.uuid if pushed else None):
        yield archived


def _chosen_copies(job: str, pushed: index.Pushed | None) -> Iterator[Descriptor]:
    """The cluster of TPI_CLUSTER_ID, if a restore has brought the job there."""
    if not (chosen := os.environ.get("TPI_CLUSTER_ID")) or (pushed and pushed.cluster == chosen):
        return
    for cluster in known.cached(Workspace.current()):
        if cluster.id == chosen and cluster.backup:
            try:
                ask_cluster(cluster, job_verbs.INFO, InfoRequest(id=job))
            except TpiError as error:
                log.debug("'%s' has no copy of %s: %s", chosen, job, error)
            else:
                yield cluster


def _by_asking(job: str, pushed: index.Pushed | None, errors: list[str]) -> Iterator[Descriptor]:
    """The clusters that say they have the job. For a copy, the cluster that it came from, if that is still there."""
    clusters = {cluster.uuid: cluster for cluster in known.refreshed(Workspace.current())}
    asked = [clusters[pushed.uuid]] if pushed and pushed.uuid in clusters else list(clusters.values())
    for cluster in asked:
        try:
            found = ask_cluster(cluster, job_verbs.INFO, InfoRequest(id=job))["job"]
        except NotFound:
            continue
        except NotYours:
            raise
        except TpiError as error:
            errors.append(str(error))
            continue
        restored = jobs_in(found)[0].get("restored")
        original = clusters.get(restored["uuid"], cluster) if restored else cluster
        index.seen[job] = original.uuid
        yield original


def info(job: str) -> JobOrSweep:
    """A job's or a sweep's status, with its cost."""
    return ask_about(job, job_verbs.INFO, InfoRequest(id=job, cost=True, written=True))["job"]


def list_jobs(
    cluster_id: str | None = None,
    reporter: Reporter | None = None,
    *,
    everyone: bool = False,
    tags: Collection[str] = (),
    statuses: Collection[str] = (),
    user: str | None = None,
    sweep: str | None = None,
    sort: str | None = None,
) -> list[Job]:
    """This person's jobs, or everyone's, newest first: those with all of `tags`, and any of `statuses`.

    `sort` names a scalar, as in "loss", "loss:best" or "elo:high". Then the best comes first, and each has a `score`.
    """
    wanted, order = {_status_named(name) for name in statuses}, None if sort is None else ranking.Sort.parse(sort)
    if sweep and not is_sweep(sweep):
        raise BadInput(f"'{sweep}' is not a sweep's id, which looks like s-4k7q2m9xw3ab.")
    jobs = [
        job
        for job in _all_jobs(cluster_id, reporter or Reporter(), everyone or bool(user))
        if set(tags) <= set(job["tags"])
        and (not wanted or job["status"] in wanted)
        and user in (None, job["user"])
        and (sweep is None or (job["sweep"] and job["sweep"]["id"] == sweep))
    ]
    jobs.sort(key=lambda job: job["created"] or "", reverse=True)
    return ranking.ranked(jobs, order, ask_for_scalars, reporter or Reporter()) if order else jobs


def ask_for_scalars(request: SummariesRequest) -> SummariesReply:
    return ask_about(request["id"], SUMMARIES, request)


def _all_jobs(cluster_id: str | None, reporter: Reporter, everyone: bool) -> list[Job]:
    """The jobs of the clusters that answer, and from the archives those of the others."""
    workspace, failure = Workspace.current(), None
    try:
        replies = _ask_each(cluster_id, reporter, job_verbs.LIST, ListRequest(everyone=everyone, plain=True))
    except TpiError as error:
        replies, failure = {}, error
    jobs, errors = [job for reply in replies.values() for job in reply["jobs"]], list[str]()
    answered = {cluster.uuid for cluster in known.cached(workspace) if cluster.id in replies}
    listed = {job["id"] for job in jobs}  # A restore may have brought a job of another cluster.
    for archived in archives.archived_clusters(workspace, errors, skipped=answered):
        if cluster_id in (None, archived.cluster.id):
            jobs += [job for job in archived.listing(everyone) if job["id"] not in listed]
    if failure and not jobs:
        raise type(failure)("\n".join([str(failure), *errors]))
    if isinstance(failure, Unreachable):
        reporter.warn(str(failure))
    for message in errors:
        reporter.warn(message)
    return jobs


def _status_named(name: str) -> str:
    statuses = (PENDING, RUNNING, CANCELING, *FINAL)
    if (status := name.strip().capitalize().replace("ell", "el")) not in statuses:
        raise BadInput(f"'{name}' is not a status.{suggest(name, statuses) or ' Valid: ' + ', '.join(statuses) + '.'}")
    return status


def collect(
    cluster_id: str | None = None, older_than: float | None = None, reporter: Reporter | None = None
) -> dict[str, int]:
    """Free this person's old snapshots and caches. Gives the bytes, by cluster."""
    request: CollectRequest = {} if older_than is None else {"older_than": older_than}
    replies = _ask_each(cluster_id, reporter, job_verbs.COLLECT, request)
    return {cluster: reply["freed"] for cluster, reply in replies.items()}


def _ask_each(
    cluster_id: str | None, reporter: Reporter | None, verb: Verb[Request, Reply], request: Request
) -> dict[str, Reply]:
    """Each cluster's reply, by its id. One that cannot be asked is a warning, unless none can."""
    clusters = [known.by_id(cluster_id)] if cluster_id else known.all_clusters()
    held = keys.held()
    clusters = [cluster for cluster in clusters if keys.opens(held, cluster)] or clusters
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        asked = {cluster.id: pool.submit(ask_cluster, cluster, verb, request) for cluster in clusters}
    replies, errors = {}, []
    for name, reply in asked.items():
        try:
            replies[name] = reply.result()
        except NotFound:  # It has been destroyed.
            continue
        except TpiError as error:
            errors.append(str(error))
    if errors and len(errors) == len(clusters):
        raise Unreachable("\n".join(errors))
    for message in errors:
        (reporter or Reporter()).warn(message)
    return replies


def cancel(job: str, grace: float = DEFAULT_GRACE, *, teardown: bool = False) -> tuple[JobOrSweep, bool]:
    """Ask a job to stop within `grace` seconds. Gives the job, and whether it had not ended already."""

    def request(route: ssh.Route) -> CancelReply:
        if teardown:
            permissions.permit_teardown(route, job)
        return session.ask(route, job_verbs.CANCEL, CancelRequest(id=job, grace=grace, teardown=teardown))

    reply = on_cluster_of(job, lambda route: session.retrying(lambda: request(route), 2))
    return reply["job"], not reply.get("already_ended")


def delete(job: str, reporter: Reporter | None = None) -> JobOrSweep:
    """Remove a finished job's record, its log and all that it wrote from its cluster."""
    reply = ask_about(job, job_verbs.DELETE, JobRequest(id=job))
    deleted = reply["job"]
    for warning in reply.get("warnings", ()):
        (reporter or Reporter()).warn(warning)
    for gone in {deleted["id"], *(each["id"] for each in jobs_in(deleted))}:
        index.forget(gone)
    return deleted
