"""Answering one request from a client. This module is also sent to machines that have no tpi."""

import errno
import os
import sys
from collections.abc import Callable

from tpi.errors import TpiError
from tpi.formats import parsing
from tpi.formats.wire import GREETING, Message, Reply, Request, Verb, Wire

Handler = Callable[[Message, Wire], None]


def converse(verb: Verb[Request, Reply], function: Callable[[Request, Wire], None]) -> tuple[str, Handler]:
    """An entry for `table`. `function` gets the checked request, and sends its own messages."""

    def handle(message: Message, wire: Wire) -> None:
        function(parsing.checked(verb.request, message, f"The request '{verb.name}'"), wire)

    return verb.name, handle


def answer(verb: Verb[Request, Reply], function: Callable[[Request], Reply]) -> tuple[str, Handler]:
    """An entry for `table`. `function` gets the checked request, and gives the one reply."""
    return converse(verb, lambda request, wire: wire.send(function(request)))


def table(*entries: tuple[str, Handler]) -> dict[str, Handler]:
    """Handlers by their verbs' names."""
    return dict(entries)


def serve(handler: Handler, advice_when_full: str) -> None:
    """Answer the one request on standard input."""
    # With Python's own buffer, each small file would be a write, and so a packet, of its own.
    wire = Wire(sys.stdin.buffer, open(sys.stdout.fileno(), "wb", buffering=1 << 16, closefd=False))  # noqa: SIM115
    wire.writer.write(b"\n" + GREETING)
    try:
        handler(wire.receive()[0], wire)
        wire.writer.flush()
    except (EOFError, BrokenPipeError):  # The client has gone.
        os._exit(1)
    except TpiError as error:
        wire.send_error(error)
    except OSError as error:
        advice = advice_when_full if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        wire.send_error(TpiError(f"On the cluster: {error}. {advice}".strip()))
