"""Lines between the coordinator and its workers, through pipes or srun's standard input and output."""

import contextlib
import json
import os
from typing import Any

Message = dict[str, Any]
_LONGEST = 1000  # srun may mix up two workers' lines if they are longer than 1024 bytes.


class Lines:
    def __init__(self, reader: int) -> None:
        self.reader, self.closed, self._partial = reader, False, b""
        os.set_blocking(reader, False)

    def read(self) -> list[bytes]:
        """Those that have arrived."""
        with contextlib.suppress(BlockingIOError):
            while not self.closed:
                data = os.read(self.reader, 1 << 16)
                self._partial, self.closed = self._partial + data, not data
        *lines, self._partial = self._partial.split(b"\n")
        return lines


class Channel(Lines):
    def __init__(self, reader: int, writer: int) -> None:
        super().__init__(reader)
        self._writer = writer

    def send(self, **message: Any) -> None:
        data = json.dumps(message).encode() + b"\n"
        with contextlib.suppress(BrokenPipeError):  # The reader's end shows it too.
            while data:
                data = data[os.write(self._writer, data) :]

    def report(self, **message: Any) -> None:
        """From a worker. If it is too long, its longest texts lose their middles."""
        while len(json.dumps(message)) > _LONGEST:
            key = max((k for k in message if isinstance(message[k], str)), key=lambda k: len(json.dumps(message[k])))
            keep = len(message[key]) * 2 // 5
            message[key] = f"{message[key][:keep]}…{message[key][-keep:]}"
        self.send(**message)

    def receive(self) -> list[Message]:
        return [json.loads(line) for line in self.read() if line.startswith(b"{")]
