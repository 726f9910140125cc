"""A job's ports on this machine's loopback. Each connection goes to the next replica that answers."""

import contextlib
import itertools
import selectors
import socket
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from tpi.errors import BadInput, TpiError, Unreachable
from tpi.files import CHUNK
from tpi.jobs.client import Job
from tpi.jobs.job_exec import once_running
from tpi.jobs.progress import Reporter
from tpi.node.jobs.records import FINAL
from tpi.remote import session, ssh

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
    """Until the job ends. `ports` maps the job's ports to this machine's, of which 0 is any that is free."""
    reporter = reporter or Reporter()
    route, found = once_running(job, worker, reporter)
    if not (ports := ports or {port: port for port in found["ports"]}):
        raise BadInput(f"Job {job} lists no `ports`. Name one: `tpi job forward {job} 8000`.")
    service = _Service(route, found, worker, reporter)
    with contextlib.ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for port, local in ports.items():
            selector.register(stack.enter_context(_listen(job, port, local)), selectors.EVENT_READ, port)
        listeners: list[Any] = [(key.data, key.fileobj) for key in selector.get_map().values()]
        on_ready({port: listener.getsockname()[1] for port, listener in listeners})
        threading.Thread(target=service.watch, daemon=True).start()
        while not service.has_ended:
            for key, _ in selector.select(0.5):
                connection = dict(listeners)[key.data].accept()[0]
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
    def __init__(self, route: ssh.Route, job: Job, worker: int | None, reporter: Reporter) -> None:
        self.job, self.has_ended = job, False
        self.error: TpiError | None = None
        self._route, self._worker, self._reporter = route, worker, reporter
        self._turns = itertools.count()
        self._look()

    def _look(self) -> None:
        reply = session.call(self._route, "replicas", id=self.job["id"])
        self.job, self.has_ended = reply["job"], reply["job"]["status"] in FINAL
        self._replicas = [replica for replica in reply["replicas"] if self._worker in (None, replica["worker"])]

    def watch(self) -> None:
        while not self.has_ended:
            time.sleep(LOOK_EVERY if self._replicas else 0.5)
            try:
                self._look()
            except Unreachable:
                continue
            except TpiError as error:
                self.error, self.has_ended = error, True

    def serve(self, connection: socket.socket, port: int) -> None:
        turn, deadline, trouble = next(self._turns), time.monotonic() + WAIT_FOR_A_REPLICA, "No replica is running."
        with connection:
            while time.monotonic() < deadline and not self.has_ended:
                replicas = self._replicas
                for replica in (replicas[(turn + step) % len(replicas)] for step in range(len(replicas))):
                    shifted = port + replica["shift"] * (port in self.job["ports"])
                    request = {"node": replica["node"], "port": shifted, "slurm_id": self.job["slurm_id"]}
                    try:
                        with session.start(self._route, "connect", request, replica["node"], shared=True) as remote:
                            remote.receive()
                            _relay(connection, remote)
                        return
                    except TpiError as error:
                        trouble = str(error)
                if "is taken" in trouble:  # Waiting would not help.
                    break
                time.sleep(0.5)
        self._reporter.warn(trouble)


def _relay(connection: socket.socket, remote: session.Conversation) -> None:
    def outward() -> None:
        with contextlib.suppress(OSError, ValueError):
            while data := connection.recv(CHUNK):
                remote.wire.send({}, data)
            remote.wire.send({})

    sender = threading.Thread(target=outward, daemon=True)
    sender.start()
    with contextlib.suppress(OSError, TpiError):
        while data := remote.receive()[1]:
            connection.sendall(data)
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
