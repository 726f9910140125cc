"""Streaming a job's logs and status until it ends."""

import os
import re
import time
from pathlib import Path

from tpi import text
from tpi.errors import BadInput
from tpi.files import CHUNK
from tpi.formats.job_record_parts import WithNodes
from tpi.formats.job_verbs import FollowReply, FollowRequest
from tpi.formats.parsing import Damaged
from tpi.formats.wire import Wire
from tpi.node.jobs import outputs, status, sweeps
from tpi.node.jobs.records import FINAL, Attempt, Record, is_sweep

POLL = 0.02
IDLE_POLL = 0.2  # After the log has been quiet for BUSY_FOR seconds.
BUSY_FOR = 5
ASK_SLURM_EVERY = 2
FINISH_LINE_WITHIN = 2  # Among merged logs, a line that has no end after this long is shown as it is.


def follow(request: FollowRequest, wire: Wire) -> None:
    """Send the logs as they grow, and the job's status now and then, and last of all."""
    if is_sweep(request["id"]):
        _follow_sweep(request, wire)
        return
    record = Record.find(request["id"])
    logs = Logs(record, request, wire) if request["log"] else None
    wire.send(FollowReply(offsets=logs.offsets if logs else {}))

    active_at = time.monotonic()
    ask_at = active_at + (ASK_SLURM_EVERY if request["follow"] else 0)
    while True:
        # The status first: once it is final, the log is whole.
        ask = time.monotonic() >= ask_at
        job = next(iter(status.describe([record], ask_slurm=ask)), None)
        last = job is not None and (job["status"] in FINAL or not request["follow"])
        if logs and logs.send(last):
            active_at = time.monotonic()
        if job and (last or ask):
            # This is also how this process learns that the client has gone.
            wire.send(FollowReply(job=outputs.with_written(job), last=last))
            if last:
                return
            ask_at = time.monotonic() + ASK_SLURM_EVERY
        time.sleep(POLL if time.monotonic() - active_at < BUSY_FOR else IDLE_POLL)


def _follow_sweep(request: FollowRequest, wire: Wire) -> None:
    wire.send(FollowReply(offsets={}))
    while True:
        sweep = sweeps.describe(request["id"])
        last = sweep["status"] in FINAL or not request["follow"]
        if "jobs" in sweep and not last:
            sweep["jobs"] = []
        wire.send(FollowReply(job=sweep, last=last))
        if last:
            return
        time.sleep(1)


class Logs:
    """Sends what is new in a job's logs.

    Each is known by ATTEMPT/RANK. Those of several workers are merged by the line, with the rank before each.
    """

    def __init__(self, record: Record, request: FollowRequest, wire: Wire) -> None:
        self._record, self._wire = record, wire
        self._worker, self._attempt = request.get("worker"), request.get("attempt")
        try:
            workers = max(record.read(WithNodes)["plan"]["nodes"], default=1)
        except Damaged:
            workers = len(record.attempts()[-1].ranks())
        if (self._worker or 0) >= max(workers, 1):
            raise BadInput(f"--worker {self._worker}: job {record.id} has {text.count(workers, 'worker')}, from 0.")
        if (self._attempt or 0) > (attempts := len(record.attempts())):
            raise BadInput(f"--attempt {self._attempt}: job {record.id} has had {text.count(attempts, 'attempt')}.")
        self._merged = workers > 1 and self._worker is None
        self._open_since: dict[str, float] = {}
        self._done: set[int] = set()
        self.offsets: dict[str, int] = request.get("offsets") or {}
        if request.get("offsets") is None and (tail := request.get("tail")) is not None:
            begun = [attempt for attempt in self._attempts() if attempt.ranks()]
            for attempt in begun:
                lines = tail if attempt is begun[-1] else 0
                for name, _, log in self._logs_of(attempt):
                    self.offsets[name] = start_of_tail(log, lines, request.get("tail_bytes"))

    def _attempts(self) -> list[Attempt]:
        return [attempt for attempt in self._record.attempts() if self._attempt in (None, attempt.number)]

    def _logs_of(self, attempt: Attempt) -> list[tuple[str, int, Path]]:
        ranks = (rank for rank in attempt.ranks() if self._worker in (None, rank))
        return [(f"{attempt.number}/{rank}", rank, attempt.log(rank)) for rank in ranks]

    def send(self, last: bool) -> bool:
        """Send what is new, and give whether there was anything. With `last`, also lines that have no end."""
        before, attempts = dict(self.offsets), self._attempts()
        begun = max((attempt.number for attempt in attempts[-2:] if attempt.workers.exists()), default=0)
        for attempt in (attempt for attempt in attempts if attempt.number not in self._done):
            for name, rank, log in self._logs_of(attempt):
                self._send(name, rank, log, last or attempt.number < begun)
            if attempt.number < begun:
                self._done.add(attempt.number)
        return self.offsets != before

    def _send(self, name: str, rank: int, log: Path, whole: bool) -> None:
        try:
            file = log.open("rb", buffering=0)  # Opening it anew makes NFS show what another node has appended.
        except FileNotFoundError:
            return
        with file:
            offset, end = self.offsets.get(name, 0), file.seek(0, os.SEEK_END)
            while offset < end and (data := os.pread(file.fileno(), CHUNK, offset)):
                if self._merged and not (data := self._lines(name, data, whole)):
                    return
                offset = self.offsets[name] = offset + len(data)
                self._wire.send(FollowReply(offsets={name: offset}), _prefixed(data, rank) if self._merged else data)

    def _lines(self, name: str, data: bytes, whole: bool) -> bytes:
        if not (end := data.rfind(b"\n") + 1):
            waited = time.monotonic() - self._open_since.setdefault(name, time.monotonic())
            if not whole and len(data) < CHUNK and waited < FINISH_LINE_WITHIN:
                return b""
        self._open_since.pop(name, None)
        return data[: end or None]


def _prefixed(lines: bytes, rank: int) -> bytes:
    """The lines, each with the rank before it. A progress bar's carriage return starts a line too."""
    prefix = b"[%d] " % rank
    return prefix + re.sub(rb"\r(?=[^\r\n])|\n", lambda end: end[0] + prefix, lines.removesuffix(b"\n")) + b"\n"


def start_of_tail(log: Path, lines: int, most_bytes: int | None = None) -> int:
    """Where the last `lines` lines start, or as much of them as `most_bytes`."""
    try:
        file = log.open("rb", buffering=0)
    except FileNotFoundError:
        return 0
    with file:
        size = file.seek(0, os.SEEK_END)
        if lines == 0:
            return size
        end = size - 1  # A final newline ends the last line; it does not start another.
        floor = max(0, size - most_bytes) if most_bytes else 0
        while end > floor:
            start = max(floor, end - CHUNK)
            block = os.pread(file.fileno(), end - start, start)
            position = len(block)
            while (position := block.rfind(b"\n", 0, position)) >= 0:
                if (lines := lines - 1) == 0:
                    return start + position + 1
            end = start
    return floor
