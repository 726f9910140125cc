"""Making a request of `tpi-node`: `ask` for one reply, and `begin` for a longer conversation."""

import contextlib
import logging
import os
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from types import TracebackType
from typing import NoReturn, Self, TypeVar

from tpi.errors import TpiError, Unreachable
from tpi.formats import job_status, layout, parsing, pulse
from tpi.formats.parsing import Damaged
from tpi.formats.wire import GREETING, Message, Reply, Request, Verb, Wire
from tpi.node import PROTOCOL
from tpi.remote import ssh
from tpi.remote.channel import Channel, NoAnswer, Peer

log = logging.getLogger(__name__)

T = TypeVar("T")

# The verbs that have little to do before their first reply.
_QUICK = frozenset(("descriptor", "events", "follow", "info", "list", "nodes", "overview", "settings", "workers"))


class Conversation:
    """A request to a program that speaks `wire`."""

    def __init__(self, channel: Channel, request: Mapping[str, object]) -> None:
        self._channel = channel
        self.wire = Wire(channel.reader, channel.writer)
        try:
            self.send({**request, pulse.KEY: True})
        except BaseException:
            channel.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._channel.close()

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
        return self._channel.has_output()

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
        while not self._channel.has_answered and (line := self.wire.reader.readline()):
            self._channel.has_answered = line == GREETING
        try:
            return self.wire.receive()
        except EOFError:
            raise self._channel.failure() from None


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


def _peer(route: ssh.Route, node: str) -> Peer:
    def explain(code: int, stderr: str) -> TpiError:
        if code == ssh.FAILED or code < 0 or not stderr.strip():
            return route.failure(node, stderr)
        return TpiError(f"tpi-node failed on {node}: {stderr.strip().splitlines()[-1]}")

    def is_up() -> bool:
        try:
            reach(route, node)
        except NoAnswer:
            return False
        return True

    return Peer(route.name_of(node), explain, route.advice(), route.stop_sharing, is_up)


def over_ssh(route: ssh.Route, node: str, remote: list[str], request: Mapping[str, object]) -> Conversation:
    """Run `remote` on a node, and send it the request."""
    return Conversation(Channel(route.command(node, shlex.join(remote)), _peer(route, node)), request)


def reach(route: ssh.Route, node: str) -> tuple[str, ...]:
    """Wait until a node lets us in. Gives the options with which an ssh that starts at once uses that connection.

    Raises NoAnswer if the node is silent. Any other failure is left for that ssh to meet, and to report.
    """
    options = route.sharing(node, only_for=os.getpid())
    probe = Channel(route.command(node, "true", options=("-T", *options)), _peer(route, node), is_quick=True)
    with contextlib.closing(probe):
        while probe.reader.readline():
            pass
        if probe.exit_status() == ssh.FAILED and isinstance(error := probe.failure(), NoAnswer):
            raise error
    return options


def node_command(route: ssh.Route, verb: str) -> list[str]:
    """What to run on a node for a verb, as the user for whom the route acts."""
    if route.acting_as and route.for_a_leaver:
        return ["sudo", "-n", layout.COMMAND, str(PROTOCOL), "for-leaver", route.acting_as, verb]
    sudo = ["sudo", "-n", "-u", route.acting_as] if route.acting_as else []
    return [*sudo, layout.COMMAND, str(PROTOCOL), verb]


def begin(
    route: ssh.Route,
    verb: Verb[Request, Reply],
    request: Request,
    *,
    on: str | None = None,
    shared: bool = False,
    on_tick: Callable[[], object] = lambda: None,
) -> Conversation:
    """Send a request, by default to the login node. `shared` keeps the connection to a worker for further ones.

    `on_tick` is called several times a second while the node keeps us waiting, and can raise to end that.
    """
    return Conversation(_start(route, verb.name, on, shared, on_tick), request)


def _start(
    route: ssh.Route,
    verb: str,
    on: str | None = None,
    shared: bool = False,
    on_tick: Callable[[], object] = lambda: None,
) -> Channel:
    node = on or route.cluster.login.name
    options = ("-T", *(route.sharing(node) if shared else ()))
    command = route.command(node, shlex.join(node_command(route, verb)), options=options)
    return Channel(command, _peer(route, node), is_quick=verb in _QUICK, on_tick=on_tick)


@contextlib.contextmanager
def prepared(route: ssh.Route, verb: Verb[Request, Reply]) -> Iterator[Callable[[Request], Conversation]]:
    """A `begin` for a request that is not known yet. Meanwhile tpi-node starts, if that takes no new login."""
    early = [_start(route, verb.name)] if route.is_shared() else []
    try:
        yield lambda request: Conversation(early.pop(), request) if early else begin(route, verb, request)
    finally:
        for unused in early:
            unused.close()


def ask(route: ssh.Route, verb: Verb[Request, Reply], request: Request, *, on: str | None = None) -> Reply:
    """Send a request, and give its one reply. Raises NotUnderstood if the cluster's tpi lacks the verb."""
    with begin(route, verb, request, on=on) as conversation:
        return conversation.read(verb.reply)[0]


def retrying(action: Callable[[], T], attempts: int = 4) -> T:
    """Repeat an action that is safe to repeat, if the connection drops."""
    for attempt in range(attempts - 1):
        try:
            return action()
        except NoAnswer:
            raise
        except Unreachable as error:
            log.debug("Trying again: %s", error)
        time.sleep(attempt / 2)
    return action()
