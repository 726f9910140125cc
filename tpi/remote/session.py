"""Making a request of `tpi-node`: `ask` for one reply, and `begin` for a longer conversation."""

import contextlib
import logging
import os
import select
import shlex
import threading
import time
from collections.abc import Callable, Mapping
from types import TracebackType
from typing import NoReturn, Self, TypeVar

from tpi.errors import TpiError, Unreachable
from tpi.formats import job_status, layout, parsing
from tpi.formats.parsing import Damaged
from tpi.formats.wire import GREETING, Message, Reply, Request, Verb, Wire
from tpi.node import PROTOCOL
from tpi.remote import head_start, ssh

log = logging.getLogger(__name__)

T = TypeVar("T")

GREETED_WITHIN = 180  # A login hangs if its home, or tpi-node itself, is on a dead mount.


class Conversation:
    """A request to a program that speaks `wire`. `explain` turns its exit status and errors into ours."""

    def __init__(
        self, command: list[str], request: Mapping[str, object], explain: Callable[[int, str], TpiError]
    ) -> None:
        self._explain = explain
        self._greeted = self._gave_up = False
        self._process, stdin, stdout, self._stderr = head_start.start(command)
        self.wire = Wire(os.fdopen(stdout, "rb", 1 << 16), os.fdopen(stdin, "wb", 1 << 16))
        self._alarm = threading.Timer(GREETED_WITHIN, self._give_up)
        self._alarm.daemon = True
        self._alarm.start()
        self.send(request)

    def _give_up(self) -> None:
        with contextlib.suppress(OSError, ValueError):  # It has just been closed.
            if not self._greeted and not self.has_reply():
                self._gave_up = True
                self._process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._alarm.cancel()
        self._process.kill()
        self._process.wait()
        for file in (self.wire.writer, self.wire.reader, self._stderr):
            with contextlib.suppress(OSError):  # What is still buffered has nowhere to go.
                file.close()

    def send(self, message: Mapping[str, object], data: bytes = b"", *, flush: bool = True) -> None:
        try:
            self.wire.send(message, data, flush=flush)
        except BrokenPipeError:
            self._raise_why_it_ended()

    def flush(self) -> None:
        try:
            self.wire.writer.flush()
        except BrokenPipeError:
            self._raise_why_it_ended()

    def _raise_why_it_ended(self) -> NoReturn:
        while True:
            self.read_data()

    def has_reply(self) -> bool:
        """Whether a first reply has begun to arrive."""
        return bool(select.select([self.wire.reader], [], [], 0)[0])

    def read(self, shape: type[T]) -> tuple[T, bytes]:
        """The next message, which must have this shape, and its bytes."""
        message, data = self.receive()
        try:
            return parsing.checked(shape, message, "The cluster's reply"), data
        except Damaged:
            return parsing.checked(shape, _with_jobs_salvaged(message), "The cluster's reply"), data

    def read_data(self) -> bytes:
        """The bytes of the next message. In a stream, one that has none ends a file."""
        return self.receive()[1]

    def receive(self) -> tuple[Message, bytes]:
        """The next message, unchecked."""
        while not self._greeted and (line := self.wire.reader.readline()):
            self._greeted = line == GREETING
        try:
            return self.wire.receive()
        except EOFError:
            raise self._failure() from None

    def _failure(self) -> TpiError:
        code = self._process.wait()
        if self._gave_up:
            return TpiError(
                f"The cluster did not begin to answer within {GREETED_WITHIN} s. "
                "If the server of its homes is down, start that, and try again."
            )
        self._stderr.seek(0)
        return self._explain(code, self._stderr.read().decode(errors="replace"))


def _with_jobs_salvaged(reply: Message) -> Message:
    """A reply without the odd values of its jobs, so that those hide neither the job's files nor other jobs."""
    try:
        if "job" in reply:
            return {**reply, "job": job_status.salvage_job_or_sweep(reply["job"])}
        if isinstance(jobs := reply.get("jobs"), list):
            return {**reply, "jobs": [job_status.salvage(job) for job in jobs]}
    except Damaged as error:  # Checking the whole reply says what is wrong.
        log.debug("%s", error)
    return reply


def over_ssh(
    route: ssh.Route, node: str, remote: list[str], request: Mapping[str, object], shared: bool = False
) -> Conversation:
    """Run `remote` on a node, and send it the request."""

    def explain(code: int, stderr: str) -> TpiError:
        if code == ssh.FAILED or code < 0 or not stderr.strip():
            return route.failure(node, stderr)
        return TpiError(f"tpi-node failed on {node}: {stderr.strip().splitlines()[-1]}")

    options = ("-T", *(route.sharing(node) if shared else ()))
    return Conversation(route.command(node, shlex.join(remote), options=options), request, explain)


def node_command(route: ssh.Route, verb: str) -> list[str]:
    """What to run on a node for a verb, as the user for whom the route acts."""
    if route.acting_as and route.for_a_leaver:
        return ["sudo", "-n", layout.COMMAND, str(PROTOCOL), "for-leaver", route.acting_as, verb]
    sudo = ["sudo", "-n", "-u", route.acting_as] if route.acting_as else []
    return [*sudo, layout.COMMAND, str(PROTOCOL), verb]


def begin(
    route: ssh.Route, verb: Verb[Request, Reply], request: Request, *, on: str | None = None, shared: bool = False
) -> Conversation:
    """Send a request, by default to the login node. `shared` keeps the connection to a worker for further ones."""
    return over_ssh(route, on or route.cluster.login.name, node_command(route, verb.name), request, shared)


def ask(route: ssh.Route, verb: Verb[Request, Reply], request: Request, *, on: str | None = None) -> Reply:
    """Send a request, and give its one reply. Raises NotUnderstood if the cluster's tpi lacks the verb."""
    with begin(route, verb, request, on=on) as conversation:
        return conversation.read(verb.reply)[0]


def retrying(action: Callable[[], T], attempts: int = 4) -> T:
    """Repeat an action that is safe to repeat, if the connection drops."""
    for attempt in range(attempts - 1):
        try:
            return action()
        except Unreachable as error:
            log.debug("Trying again: %s", error)
        time.sleep(attempt / 2)
    return action()
