"""Finding a job's cluster, and the simple requests about jobs."""

import os
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from tpi.clusters import known, permissions
from tpi.errors import BadInput, NotFound, NotYours, TpiError, Unreachable
from tpi.formats.descriptor import Descriptor
from tpi.jobs import index
from tpi.jobs.progress import Reporter
from tpi.node.jobs.records import CANCELING, DEFAULT_GRACE, FINAL, PENDING, RUNNING, is_sweep
from tpi.remote import keys, session, ssh
from tpi.text import suggest
from tpi.workspace.folder import Workspace

T = TypeVar("T")
Job = dict[str, Any]


def route_to(cluster: Descriptor) -> ssh.Route:
    if "archived_for" in cluster.site:
        from tpi.jobs import archives

        return archives.Route(cluster)
    return ssh.Route(cluster, keys.as_person(cluster))


def _with_any_right(cluster: Descriptor, action: Callable[[ssh.Route], T]) -> T:
    """An admin, or anyone with sudo, acts on another person's job as that person."""
    route = route_to(cluster)
    try:
        return action(route)
    except NotYours as refusal:
        if not cluster.users.get(route.user, {}).get("sudo"):
            if not keys.is_admin(cluster):
                raise
            route = ssh.Route(cluster, keys.as_admin(cluster))
        return action(route.as_user(refusal.owner, has_left=refusal.owner_has_left))


def connected(cluster: Descriptor, action: Callable[[ssh.Route], T]) -> T:
    """Run `action`; if that fails and someone else has changed the cluster since it was cached, run it again."""
    try:
        return _with_any_right(cluster, action)
    except TpiError as error:
        if isinstance(error, BadInput | NotFound | NotYours) or "archived_for" in cluster.site:
            raise
        latest = next((found for found in known.refreshed(Workspace.current()) if found.uuid == cluster.uuid), None)
        if known.by_uuid(cluster.uuid) is None:
            raise NotFound(f"Cluster '{cluster.id}' has been destroyed. See `tpi cluster list`.") from None
        if latest is None or latest == cluster:
            raise
    return _with_any_right(latest, action)


def about(job: str, action: Callable[[ssh.Route], T]) -> T:
    """Run `action` on a job's cluster, or on its archive if the cluster is off or goes meanwhile."""
    cluster = cluster_of(job)
    try:
        return connected(cluster, action)
    except (Unreachable, NotFound) as error:
        if (
            not cluster.archive
            or "archived_for" in cluster.site
            or (isinstance(error, NotFound) and known.by_uuid(cluster.uuid))
        ):
            raise
        return connected(_archived(job, cluster, error), action)


def _archived(job: str, cluster: Descriptor, error: TpiError) -> Descriptor:
    from tpi.clusters import pending_teardowns, stop_reason
    from tpi.jobs import archives

    workspace, troubles = Workspace.current(), list[str]()
    if said := {} if cluster.is_connected else stop_reason.read(cluster):
        error = Unreachable(f"'{cluster.id}' is stopped: {stop_reason.explain(cluster, said)}.")
        if stop_reason.awaits_destroy(said):
            pending_teardowns.watch(cluster, workspace)
    if found := archives.find(workspace, job, troubles, cluster.uuid):
        return found
    readable = bool(known.archives(workspace))
    lacking = (
        f"Its archive does not have job {job}."
        if readable
        else "An operator can pull its finished jobs from its archive."
    )
    raise type(error)("\n".join([str(error), *(troubles or [lacking])]))


def _calling(verb: str, request: dict[str, Any]) -> Callable[[ssh.Route], dict[str, Any]]:
    return lambda route: session.retrying(lambda: session.call(route, verb, **request), 2)


def ask(cluster: Descriptor, verb: str, **request: Any) -> dict[str, Any]:
    return connected(cluster, _calling(verb, request))


def ask_about(job: str, verb: str, **request: Any) -> dict[str, Any]:
    return about(job, _calling(verb, {"id": job, **request}))


def cluster_of(job: str) -> Descriptor:
    """A copy that was restored from a backup counts once the job's own cluster has gone, or by TPI_CLUSTER_ID."""
    pushed = index.find(job)
    if copy := _chosen_copy(job, pushed):
        return copy
    for uuid in (pushed.uuid if pushed else None, index.seen.get(job)):
        if uuid and (cluster := known.by_uuid(uuid)):
            return cluster
    workspace, troubles = Workspace.current(), list[str]()
    clusters = known.refreshed(workspace)
    for cluster in [cluster for cluster in clusters if pushed and cluster.uuid == pushed.uuid] or clusters:
        try:
            found = ask(cluster, "info", id=job)["job"]
        except NotFound:
            continue
        except NotYours:
            raise
        except TpiError as error:
            troubles.append(str(error))
        else:
            origin = (found.get("jobs", [found])[0].get("restored") or {}).get("uuid")
            cluster = next((each for each in clusters if each.uuid == origin), cluster)
            index.seen[job] = cluster.uuid
            return cluster
    if known.archives(workspace):
        from tpi.jobs import archives

        if archived := archives.find(workspace, job, troubles, pushed.uuid if pushed else None):
            return archived
    if pushed and (not troubles or not known.by_uuid(pushed.uuid)):
        gone = f"Job {job} was pushed to cluster '{pushed.cluster}', which has since been destroyed."
        raise NotFound("\n".join([gone, *troubles]))
    raise NotFound("\n".join([f"No cluster has a job {job} of yours. See `tpi job list`.", *troubles]))


def _chosen_copy(job: str, pushed: index.Pushed | None) -> Descriptor | None:
    """The cluster of TPI_CLUSTER_ID, if a restore has brought the job there."""
    if not (chosen := os.environ.get("TPI_CLUSTER_ID")) or (pushed and pushed.cluster == chosen):
        return None
    for cluster in known.cached(Workspace.current()):
        if cluster.id == chosen and cluster.backup:
            try:
                ask(cluster, "info", id=job)
            except TpiError:
                return None
            return cluster
    return None


def info(job: str) -> Job:
    found: Job = ask_about(job, "info", cost=True, written=True)["job"]
    return found


def list_jobs(
    cluster_id: str | None = None,
    reporter: Reporter | None = None,
    *,
    everyone: bool = False,
    tags: Collection[str] = (),
    statuses: Collection[str] = (),
    user: str | None = None,
    sweep: str | None = None,
) -> list[Job]:
    """This person's jobs, or everyone's, newest first: those with all of `tags`, and any of `statuses`."""
    wanted = {_status_named(name) for name in statuses}
    if sweep and not is_sweep(sweep):
        raise BadInput(f"'{sweep}' is not a sweep's id, which looks like s-4k7q2m9xw3ab.")
    jobs = [
        job
        for job in _all_jobs(cluster_id, reporter or Reporter(), everyone or bool(user))
        if set(tags) <= set(job["tags"])
        and (not wanted or job["status"] in wanted)
        and user in (None, job["user"])
        and sweep in (None, (job["sweep"] or {}).get("id"))
    ]
    return sorted(jobs, key=lambda job: job["created"] or "", reverse=True)


def _all_jobs(cluster_id: str | None, reporter: Reporter, everyone: bool) -> list[Job]:
    """Of the clusters that answer, and from the archives for the rest."""
    workspace, failure = Workspace.current(), None
    try:
        replies = _ask_each(cluster_id, reporter, "list", everyone=everyone)
    except TpiError as error:
        replies, failure = {}, error
    jobs, troubles = [job for reply in replies.values() for job in reply["jobs"]], list[str]()
    answered = {cluster.uuid for cluster in known.cached(workspace) if cluster.id in replies}
    if known.archives(workspace):
        from tpi.jobs import archives

        restored = {job["id"] for job in jobs}
        for shelf in archives.shelves(workspace, troubles, skipped=answered):
            if cluster_id in (None, shelf.cluster.id):
                jobs += [job for job in shelf.listing(everyone) if job["id"] not in restored]
    if failure and not jobs:
        raise type(failure)("\n".join([str(failure), *troubles]))
    for message in [str(failure)] * isinstance(failure, Unreachable) + troubles:
        reporter.warn(message)
    return jobs


def _status_named(name: str) -> str:
    statuses = (PENDING, RUNNING, CANCELING, *FINAL)
    if (status := name.strip().capitalize().replace("ell", "el")) not in statuses:
        raise BadInput(f"'{name}' is not a status.{suggest(name, statuses) or ' Valid: ' + ', '.join(statuses) + '.'}")
    return status


def collect(cluster_id: str | None = None, older_than: float | None = None, reporter: Reporter | None = None) -> Job:
    """Free this person's old snapshots and caches. Gives the bytes, by cluster."""
    replies = _ask_each(cluster_id, reporter, "collect", **{} if older_than is None else {"older_than": older_than})
    return {cluster: reply["freed"] for cluster, reply in replies.items()}


def _ask_each(cluster_id: str | None, reporter: Reporter | None, verb: str, **request: Any) -> dict[str, Any]:
    """A cluster that cannot be asked is a warning, unless none can."""
    from concurrent.futures import ThreadPoolExecutor

    clusters = [known.by_id(cluster_id)] if cluster_id else known.all_clusters()
    held = keys.held()
    clusters = [cluster for cluster in clusters if keys.opens(held, cluster)] or clusters
    with ThreadPoolExecutor(16) as pool:
        asked = {cluster.id: pool.submit(ask, cluster, verb, **request) for cluster in clusters}
    replies, errors = {}, []
    for name, reply in asked.items():
        try:
            replies[name] = reply.result()
        except NotFound:
            continue
        except TpiError as error:
            errors.append(str(error))
    if errors and len(errors) == len(clusters):
        raise Unreachable("\n".join(errors))
    for message in errors:
        (reporter or Reporter()).warn(message)
    return replies


def cancel(job: str, grace: float = DEFAULT_GRACE, *, teardown: bool = False) -> tuple[Job, bool]:
    """Ask a job to stop within `grace` seconds. Gives the job, and whether it had not ended already."""

    def request(route: ssh.Route) -> dict[str, Any]:
        if teardown:
            permissions.permit_teardown(route, job)
        return session.call(route, "cancel", id=job, grace=grace, teardown=teardown)

    reply = about(job, lambda route: session.retrying(lambda: request(route), 2))
    return reply["job"], not reply.get("already_ended")


def delete(job: str, reporter: Reporter | None = None) -> Job:
    """Remove a finished job's record, its log and all that it wrote from its cluster."""
    reply = ask_about(job, "delete")
    deleted: Job = reply["job"]
    for warning in reply.get("warnings", ()):
        (reporter or Reporter()).warn(warning)
    for gone in (deleted, *deleted.get("jobs", ())):
        index.forget(gone["id"])
    return deleted
