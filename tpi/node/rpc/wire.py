"""Messages between a client and `tpi-node`: a line of JSON each, followed by `bytes` bytes if it has that key."""

import errno
import json
import os
import sys
from collections.abc import Callable
from typing import IO, Any

from tpi.errors import BadInput, NotFound, NotYours, TpiError
from tpi.files import DAMAGED

# Replies start after this line, since a user's shell start-up files may print before it.
GREETING = b"tpi-node\n"
MAX_BYTES = 1 << 28  # After one message. Files go in smaller pieces.

_ERRORS = {error.__name__: error for error in (TpiError, BadInput, NotFound, NotYours)}

Message = dict[str, Any]


def is_transfer(verb: str) -> bool:
    """Whether a request moves files, and so keeps a cluster from stopping."""
    return verb in ("push", "fetch", "outputs", "source") or verb.startswith("volume-")


class Wire:
    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self.reader = reader
        self.writer = writer

    def send(self, message: Message, data: bytes = b"", *, flush: bool = True) -> None:
        self.writer.write(json.dumps({**message, "bytes": len(data)} if data else message).encode() + b"\n")
        self.writer.write(data)
        if flush:
            self.writer.flush()

    def send_list(self, key: str, items: list[bytes]) -> None:
        """A message of one list, whose items are JSON already."""
        self.writer.write(b'{"%b": [%b]}\n' % (key.encode(), b", ".join(items)))
        self.writer.flush()

    def send_error(self, error: TpiError) -> None:
        self.send({"error": str(error), "kind": type(error).__name__, "details": vars(error)})

    def receive(self) -> tuple[Message, bytes]:
        """The next whole message. Raises EOFError if there is none, and the other side's error if it is one."""
        line = self.reader.readline()
        if not line.endswith(b"\n"):
            raise EOFError
        try:
            message = json.loads(line)
            if "error" in message:
                error = _ERRORS.get(message.get("kind"), TpiError)(message["error"])
                vars(error).update(message.get("details", {}))
                raise error
            if not isinstance(size := message.pop("bytes", 0), int) or not 0 <= size <= MAX_BYTES:
                raise ValueError
        except DAMAGED:
            raise TpiError(f"The connection carried something that is not tpi's: {line[:60]!r}.") from None
        data = self.reader.read(size) if size else b""
        if len(data) != size:
            raise EOFError
        return message, data


Handler = Callable[[Message, Wire], None]


def replying(answer: Callable[[Message], Message]) -> Handler:
    return lambda request, wire: wire.send(answer(request))


def serve(handler: Handler, advice_when_full: str) -> None:
    """Answer the one request on standard input."""
    wire = Wire(sys.stdin.buffer, sys.stdout.buffer)
    wire.writer.write(b"\n" + GREETING)
    try:
        handler(wire.receive()[0], wire)
    except (EOFError, BrokenPipeError):  # The client has gone.
        os._exit(1)
    except TpiError as error:
        wire.send_error(error)
    except OSError as error:
        advice = advice_when_full if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        wire.send_error(TpiError(f"On the cluster: {error}. {advice}".strip()))
