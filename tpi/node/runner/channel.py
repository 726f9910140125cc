"""Lines between the coordinator and its workers, through pipes or srun's standard input and output."""

import contextlib
import json
import os

from tpi.formats import parsing
from tpi.formats.runner import Order, Report

_LONGEST_REPORT = 1000  # srun may mix up two workers' lines if they are longer than 1024 bytes.


class Lines:
    """Reads whole lines from a descriptor, and never blocks."""

    def __init__(self, reader: int) -> None:
        self.reader = reader
        self.closed = False  # By the other end.
        self._partial = b""
        os.set_blocking(reader, False)

    def read(self) -> list[bytes]:
        """The lines that have arrived since the last call."""
        while not self.closed:
            try:
                data = os.read(self.reader, 1 << 16)
            except BlockingIOError:
                break
            self._partial += data
            self.closed = not data
        *lines, self._partial = self._partial.split(b"\n")
        return lines


class Channel(Lines):
    """Either end. The coordinator's sends orders and receives reports, and a worker's does the reverse."""

    def __init__(self, reader: int, writer: int) -> None:
        super().__init__(reader)
        self._writer = writer

    def send_order(self, order: Order) -> None:
        self._write(json.dumps(order))

    def send_report(self, report: Report) -> None:
        """If it is too long, its longest texts lose their middles."""
        texts = {key: value for key, value in report.items() if isinstance(value, str)}
        while len(line := json.dumps({**report, **texts})) > _LONGEST_REPORT:
            longest = max(texts, key=lambda key: len(json.dumps(texts[key])))
            keep = len(texts[longest]) * 2 // 5
            texts[longest] = f"{texts[longest][:keep]}…{texts[longest][-keep:]}"
        self._write(line)

    def receive_orders(self) -> list[Order]:
        return parsing.checked(list[Order], self._receive(), "An order of the coordinator's")

    def receive_reports(self) -> list[Report]:
        return parsing.checked(list[Report], self._receive(), "A worker's report")

    def _receive(self) -> list[object]:
        """Other lines are passed over: a task prolog of Slurm's may print some."""
        return [parsing.loads(object, line, "A line of the runner's") for line in self.read() if line.startswith(b"{")]

    def _write(self, line: str) -> None:
        data = line.encode() + b"\n"
        with contextlib.suppress(BrokenPipeError):  # The other end has gone, which `closed` will show.
            while data:
                data = data[os.write(self._writer, data) :]
