"""Following a job's log, or just its status, across dropped connections."""

import time
from collections.abc import Callable

from tpi.clusters import known, stop_reason
from tpi.errors import Unreachable
from tpi.formats import job_verbs
from tpi.formats.descriptor import Descriptor
from tpi.formats.job_status import JobOrSweep
from tpi.formats.job_verbs import FollowReply, FollowRequest
from tpi.jobs.client import on_cluster_of
from tpi.jobs.descriptions import status_line
from tpi.jobs.progress import Reporter
from tpi.remote import session, ssh

# With pauses of up to ten seconds, about ten minutes. Counted, not timed, so that a laptop's sleep is not held
# against the connection.
RECONNECTS = 65
DROPPED = "The connection dropped. Reconnecting…"


def listen(
    job: str,
    write: Callable[[bytes], object] | None,
    *,
    tail: int | None = None,
    tail_bytes: int | None = None,
    follow: bool = True,
    worker: int | None = None,
    attempt: int | None = None,
    reporter: Reporter | None = None,
    check: Callable[[], object] = lambda: None,
) -> JobOrSweep:
    """Pass each byte of the logs to `write` exactly once, and give the job as it then is.

    With `write` None, and for a sweep, only wait. This never affects the job. `tail_bytes` bounds each log's `tail`.
    `check` is called with each message from the cluster, every few seconds at least, and can raise to end this.
    """
    request = FollowRequest(
        id=job, log=write is not None, tail=tail, tail_bytes=tail_bytes, follow=follow, worker=worker, attempt=attempt
    )
    listener = _Listener(request, write, reporter or Reporter(), check)
    return on_cluster_of(job, listener.run)


def _has_stopped_itself(cluster: Descriptor) -> bool:
    return not cluster.is_connected and bool(stop_reason.read(cluster))


class _Listener:
    """Remembers how much of each log has been written, so that a new connection goes on from there."""

    def __init__(
        self,
        request: FollowRequest,
        write: Callable[[bytes], object] | None,
        reporter: Reporter,
        check: Callable[[], object],
    ) -> None:
        self._request, self._write, self._reporter, self._check = request, write, reporter, check
        self._offsets: dict[str, int] | None = None
        self._failures = 0
        self._shown, self._attempt = "Running.", 1

    def run(self, route: ssh.Route) -> JobOrSweep:
        while True:
            try:
                return self._stream(route)
            except Unreachable:
                self._failures += 1
                never_connected = self._offsets is None and self._failures > 1
                if never_connected or self._failures > RECONNECTS or not known.by_uuid(route.cluster.uuid):
                    raise
                if route.cluster.archive and self._failures > 1 and _has_stopped_itself(route.cluster):
                    raise
                if self._failures == 1 and self._offsets is not None:
                    self._reporter.note(DROPPED)
                time.sleep(min(10, 0.1 * 2**self._failures))

    def _stream(self, route: ssh.Route) -> JobOrSweep:
        self._request["offsets"] = self._offsets
        with session.begin(route, job_verbs.FOLLOW, self._request) as stream:
            while True:
                message, data = stream.read(FollowReply)
                self._failures = 0
                self._check()
                if "job" not in message:
                    if data and self._write:
                        self._note_attempt(int(next(iter(message["offsets"])).partition("/")[0]))
                        self._write(data)
                    self._offsets = (self._offsets or {}) | message["offsets"]
                    continue
                job = message["job"]
                if message["last"]:
                    return job
                if (now := status_line(job)) != self._shown:
                    self._shown = now
                    self._reporter.note(now)

    def _note_attempt(self, attempt: int) -> None:
        if attempt != self._attempt:
            self._attempt = attempt
            self._reporter.note(f"Attempt {attempt}:")
