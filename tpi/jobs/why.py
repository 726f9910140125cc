"""Why a job is pending, has failed or is slow. docs/troubleshooting.md describes what is looked at."""

import time

from tpi.clusters import stop_reason
from tpi.errors import Unreachable
from tpi.formats import job_verbs
from tpi.formats.job_record import AttemptSummary
from tpi.formats.job_status import Job
from tpi.formats.job_verbs import FollowReply, FollowRequest, InfoRequest, JobRequest, MetricsRequest
from tpi.formats.why import WHY, Explanation, LogError, Why
from tpi.formats.wire import NotUnderstood
from tpi.jobs import archives, client
from tpi.node.jobs.records import check_id
from tpi.node.why import explanation, first_error
from tpi.node.why.evidence import Evidence, blamed
from tpi.remote import session, ssh

_FETCHED = 1 << 18  # Bytes of the end of each log, where the cluster cannot read them itself.
_MOST_LOGS = 16  # That are fetched so, of one attempt or of a sweep.


def why(job: str) -> Why:
    """Explain a job, or group a sweep's jobs by cause. `tpi.jobs.why_text` puts the result in words."""
    check_id(job)
    return client.on_cluster_of(job, lambda route: session.retrying(lambda: _ask(route, job), 2))


def _ask(route: ssh.Route, job: str) -> Why:
    cluster = route.cluster
    if isinstance(route, archives.Route):
        return _from_afar(route, job, "This is from the archive, so it was compared with no other job.")
    try:
        return session.ask(route, WHY, JobRequest(id=job))["why"]
    except NotUnderstood:
        lacks = f"The tpi of '{cluster.id}' is too old to look at its queue and nodes, or to compare jobs."
        return _from_afar(route, job, f"{lacks} An operator updates it with `pulumi up`.")
    except Unreachable:
        if cluster.is_connected or not (reason := stop_reason.read(cluster)):
            raise
        stopped = f"'{cluster.id}' is stopped, so none of its jobs can run: {stop_reason.explain(cluster, reason)}."
        raise Unreachable(stopped) from None


def _from_afar(route: ssh.Route, name: str, note: str) -> Why:
    """What can be said from a job's events, metrics and logs, which an archive serves too."""

    def explain(job: Job) -> Explanation:
        events = session.ask(route, job_verbs.EVENTS, JobRequest(id=job["id"]))["events"]
        workers = session.ask(route, job_verbs.METRICS, MetricsRequest(id=job["id"]))["workers"]
        found = explanation.of_job(
            Evidence(job, events, workers, lambda each: _error(route, job, each), time.time()), []
        )
        found["notes"].append(note)
        if len(job["workers"]) > _MOST_LOGS:
            found["notes"].append(f"Only {_MOST_LOGS} of its workers' logs were read.")
        return found

    found = session.ask(route, job_verbs.INFO, InfoRequest(id=name))["job"]
    if "jobs" not in found:
        return explain(found)
    # Jobs whose logs were read and jobs whose logs were not would make two groups of one cause.
    is_small = sum(len(job["workers"]) for job in found["jobs"] if job["cause"] == "command") <= _MOST_LOGS
    return explanation.of_sweep(
        found, lambda job: _error(route, job, job["attempts"][-1]) if is_small else None, explain
    )


def _error(route: ssh.Route, job: Job, attempt: AttemptSummary) -> LogError | None:
    first = blamed(job, attempt)
    ranks = sorted(range(len(attempt["nodes"])), key=lambda rank: rank != first)[:_MOST_LOGS]
    return first_error.find(attempt, ((rank, _tail(route, job, attempt, rank)) for rank in ranks), first)


def _tail(route: ssh.Route, job: Job, attempt: AttemptSummary, rank: int) -> bytes:
    request = FollowRequest(
        id=job["id"],
        log=True,
        follow=False,
        tail=_FETCHED,
        tail_bytes=_FETCHED,
        worker=rank,
        attempt=attempt["attempt"],
    )
    pieces = []
    with session.begin(route, job_verbs.FOLLOW, request) as conversation:
        while True:
            reply, data = conversation.read(FollowReply)
            pieces.append(data)
            if reply.get("last"):
                return b"".join(pieces)
