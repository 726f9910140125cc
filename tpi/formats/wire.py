"""How a client and `tpi-node` talk: a message is a line of JSON, followed by `bytes` bytes if it has that key.

Each request is a `Verb`, declared once beside its formats. `tpi.remote.session` asks, and `tpi.node.rpc.serving`
answers. This module is also sent to machines that have no tpi, and may have only Python 3.10.
"""

import json
from collections.abc import Mapping
from typing import IO, Any, Generic, TypedDict, TypeVar

from tpi.errors import BadInput, NotFound, NotYours, TpiError
from tpi.formats import parsing

T = TypeVar("T")
Request = TypeVar("Request", bound=Mapping[str, object])
Reply = TypeVar("Reply", bound=Mapping[str, object])

# Replies start after this line, since a user's shell start-up files may print before it.
GREETING = b"tpi-node\n"
MAX_BYTES = 1 << 28  # After one message. Files go in smaller pieces.
_PIECE, _END = b'{"more": true, "bytes": ', b"{}\n"  # The messages of a file, which are too many to parse as JSON.

Message = dict[str, Any]  # As it was parsed, before its shape is checked.


class Verb(Generic[Request, Reply]):
    """One kind of request, with the shapes of what is asked and of the (first) reply.

    Clients and clusters of different releases meet, so a key that is added later must be optional.
    No message may have the keys `error` or `bytes` at its top.
    Build a request with its class, as in `InfoRequest(id=job)`: mypy cannot infer a literal there.
    """

    def __init__(self, name: str, request: type[Request], reply: type[Reply]) -> None:
        self.name, self.request, self.reply = name, request, reply


class Empty(TypedDict):
    """A request or a reply that has nothing to say."""


class NotUnderstood(TpiError):
    """The cluster's tpi does not know this verb or this protocol."""


class PortTaken(TpiError):
    """Something other than the job listens on the port that a client wants to reach."""


class _ErrorMessage(TypedDict, total=False):
    error: str
    kind: str  # The name of its class.
    details: dict[str, object]  # Its attributes.


_ERRORS = {error.__name__: error for error in (TpiError, BadInput, NotFound, NotYours, NotUnderstood, PortTaken)}
# Earlier releases send these as a plain TpiError.
_ERRORS_BY_TEXT = {
    "which does not understand your client": NotUnderstood,
    "is taken by something other than this job": PortTaken,
}


def is_transfer(verb: str) -> bool:
    """Whether a request moves files, and so keeps a cluster from stopping."""
    return verb in ("push", "fetch", "outputs", "source", "stage") or verb.startswith("volume-")


class Wire:
    """One end of a connection."""

    def __init__(self, reader: IO[bytes], writer: IO[bytes]) -> None:
        self.reader = reader
        self.writer = writer

    def send(self, message: Mapping[str, object], data: bytes = b"", *, flush: bool = True) -> None:
        self.writer.write(json.dumps({**message, "bytes": len(data)} if data else message).encode() + b"\n")
        self.writer.write(data)
        if flush:
            self.writer.flush()

    def send_piece(self, data: bytes) -> None:
        """Send a piece of a file, or with no bytes its end. As `send` with no flush, and several times quicker."""
        self.writer.write(_PIECE + b"%d}\n" % len(data) if data else _END)
        self.writer.write(data)

    def send_list(self, key: str, items: list[bytes]) -> None:
        """Send a message of one list, whose items are JSON already."""
        self.writer.write(b'{"%b": [%b]}\n' % (key.encode(), b", ".join(items)))
        self.writer.flush()

    def send_error(self, error: TpiError) -> None:
        self.send(_ErrorMessage(error=str(error), kind=type(error).__name__, details=vars(error)))

    def read(self, shape: type[T]) -> tuple[T, bytes]:
        """The next message, which must have this shape, and its bytes."""
        message, data = self.receive()
        return parsing.checked(shape, message, "A message between tpi and the cluster"), data

    def read_data(self) -> bytes:
        """The bytes of the next message. In a stream, one that has none ends a file."""
        return self.receive()[1]

    def receive(self) -> tuple[Message, bytes]:
        """The next message, unchecked. Raises EOFError if there is none, and the other side's error if it is one."""
        line = self.reader.readline()
        if line == _END:
            return {}, b""
        if not line.endswith(b"\n"):
            raise EOFError
        if line.startswith(_PIECE) and (digits := line[len(_PIECE) : -2]).isdigit() and len(digits) < 9:
            return {"more": True}, self._bytes(int(digits))
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            raise _foreign(line) from None
        if not isinstance(message, dict):
            raise _foreign(line)
        if "error" in message:
            raise _error_in(parsing.checked(_ErrorMessage, message, "An error from the cluster"))
        size = message.pop("bytes", 0)
        if not isinstance(size, int) or not 0 <= size <= MAX_BYTES:
            raise _foreign(line)
        return message, self._bytes(size)

    def _bytes(self, size: int) -> bytes:
        data = self.reader.read(size) if size else b""
        if len(data) != size:
            raise EOFError
        return data


def _foreign(line: bytes) -> TpiError:
    return TpiError(f"The connection carried something that is not tpi's: {line[:60]!r}.")


def _error_in(message: _ErrorMessage) -> TpiError:
    kind = _ERRORS.get(message.get("kind", ""), TpiError)
    if kind is TpiError:
        kind = next((known for phrase, known in _ERRORS_BY_TEXT.items() if phrase in message["error"]), TpiError)
    error = kind(message["error"])
    vars(error).update(message.get("details", {}))
    return error
