"""A job's ports on this machine's loopback. Each connection goes to the next replica that answers."""

import contextlib
import itertools
import logging
import selectors
import socket
import threading
import time
from collections.abc import Callable, Mapping

from tpi.errors import BadInput, TpiError, Unreachable
from tpi.files import CHUNK
from tpi.formats import job_verbs
from tpi.formats.job_status import Job
from tpi.formats.job_verbs import ConnectRequest, JobRequest, Replica
from tpi.formats.wire import Empty, PortTaken
from tpi.jobs.job_exec import once_running
from tpi.jobs.progress import Reporter
from tpi.node.jobs.records import FINAL
from tpi.remote import session, ssh

log = logging.getLogger(__name__)

LOOK_EVERY = 5  # For replicas that have moved, and for the job's end.
WAIT_FOR_A_REPLICA = 30


def forward(
    job: str,
    ports: Mapping[int, int] = {},
    *,
    worker: int | None = None,
    on_ready: Callable[[dict[int, int]], object] = lambda _: None,
    reporter: Reporter | None = None,
) -> Job:
    """Forward until the job ends, and give it as it then is.

    `ports` maps the job's ports to this machine's, of which 0 is any that is free.
    """
    reporter = reporter or Reporter()
    route, found = once_running(job, worker, reporter)
    if not (ports := ports or {port: port for port in found["ports"]}):
        raise BadInput(f"Job {job} lists no `ports`. Name one: `tpi job forward {job} 8000`.")
    service = _Service(route, found, worker, reporter)
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        listeners = {port: stack.enter_context(_listen(job, port, local)) for port, local in ports.items()}
        for port, listener in listeners.items():
            selector.register(listener, selectors.EVENT_READ, port)
        on_ready({port: listener.getsockname()[1] for port, listener in listeners.items()})
        threading.Thread(target=service.watch, daemon=True).start()
        while not service.has_ended:
            for key, _ in selector.select(0.5):
                connection = listeners[key.data].accept()[0]
                threading.Thread(target=service.serve, args=(connection, key.data), daemon=True).start()
    if service.error:
        raise service.error
    return service.job


def _listen(job: str, port: int, local: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", local))
    except OSError as error:
        advice = f"Choose another, or 0 for any: `tpi job forward {job} 0:{port}`."
        raise TpiError(
            f"Cannot listen on port {local} here: {(error.strerror or '').split(' (')[0]}. {advice}"
        ) from None


class _Service:
    """Keeps track of a job's replicas, and hands connections to them in turn."""

    def __init__(self, route: ssh.Route, job: Job, worker: int | None, reporter: Reporter) -> None:
        self.job, self.has_ended = job, False
        self.error: TpiError | None = None
        self._route, self._worker, self._reporter = route, worker, reporter
        self._turns = itertools.count()
        self._look()

    def _look(self) -> None:
        reply = session.ask(self._route, job_verbs.REPLICAS, JobRequest(id=self.job["id"]))
        self.job, self.has_ended = reply["job"], reply["job"]["status"] in FINAL
        self._replicas = [replica for replica in reply["replicas"] if self._worker in (None, replica["worker"])]

    def watch(self) -> None:
        while not self.has_ended:
            time.sleep(LOOK_EVERY if self._replicas else 0.5)
            try:
                self._look()
            except Unreachable as error:
                log.debug("Cannot look for replicas: %s", error)
            except TpiError as error:
                self.error, self.has_ended = error, True

    def serve(self, connection: socket.socket, port: int) -> None:
        turn, deadline = next(self._turns), time.monotonic() + WAIT_FOR_A_REPLICA
        last_error = TpiError("No replica is running.")
        with connection:
            while time.monotonic() < deadline and not self.has_ended:
                replicas, taken = self._replicas, 0
                for replica in (replicas[(turn + step) % len(replicas)] for step in range(len(replicas))):
                    try:
                        self._connect(connection, replica, port)
                        return
                    except TpiError as error:
                        last_error, taken = error, taken + isinstance(error, PortTaken)
                if replicas and taken == len(replicas):  # Waiting would not help.
                    break
                time.sleep(0.5)
        self._reporter.warn(str(last_error))

    def _connect(self, connection: socket.socket, replica: Replica, port: int) -> None:
        if port in self.job["ports"]:
            port += replica["shift"]
        request = ConnectRequest(node=replica["node"], port=port, slurm_id=self.job["slurm_id"])
        with session.begin(self._route, job_verbs.CONNECT, request, on=replica["node"], shared=True) as remote:
            remote.read(Empty)
            _relay(connection, remote)


def _relay(connection: socket.socket, remote: session.Conversation) -> None:
    def outward() -> None:
        with contextlib.suppress(OSError, ValueError):  # One of the ends has closed.
            while data := connection.recv(CHUNK):
                remote.wire.send({}, data)
            remote.wire.send({})

    sender = threading.Thread(target=outward, daemon=True)
    sender.start()
    with contextlib.suppress(OSError, TpiError):  # One of the ends has closed.
        while data := remote.read_data():
            connection.sendall(data)
    with contextlib.suppress(OSError):  # It is closed already.
        connection.shutdown(socket.SHUT_RDWR)
