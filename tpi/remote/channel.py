"""The pipes to a program on another machine, on which nothing waits in silence.

A read or a write that blocks looks for signs of life: bytes that move, and the pulse of `tpi-node`. Without them it
soon says what it waits for, and later gives up.
"""

import contextlib
import fcntl
import io
import os
import select
import signal
import subprocess
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tpi.errors import TpiError, Unreachable
from tpi.formats import pulse
from tpi.remote import head_start, waiting

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

# All in seconds. They are counted in ticks, and not timed, so that a laptop's sleep is not held against a connection.
TICK = 0.25
BEGINS_WITHIN = 180  # For the first sign of life. An earlier tpi-node has no pulse, so its machine is then tried anew.
QUICK_WITHIN = 45  # The same, for a request that has little to do.
PULSE_WITHIN = 30  # For the next sign of life, from a program that has a pulse.

_BUFFER = 1 << 16
_PIPE_SIZE = 1 << 18  # With the usual 64 KiB, ssh and tpi mostly wait for each other.


class NoAnswer(Unreachable):
    """A machine has had its time, so trying again at once would only double the wait."""


class Peer(NamedTuple):
    """The other end of a channel."""

    name: str
    explain: Callable[[int, str], TpiError]  # Turns its exit status and its errors into ours.
    advice: str = "Try again."  # For when it does not answer.
    abandon: Callable[[], object] = lambda: None  # Called then, so that the next try does not go the same way.
    is_up: Callable[[], bool] = lambda: False  # Whether it lets others in, and so is only slow at this request.


class _Pipe(io.FileIO):
    """One end of a pipe, which blocks only in `wait`."""

    def __init__(self, descriptor: int, mode: str, wait: "Callable[[_Pipe], None]") -> None:
        super().__init__(descriptor, mode)
        os.set_blocking(descriptor, False)
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # This user's pipes have had their share of memory.
                fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_SIZE)
        self._wait = wait

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        while (size := super().readinto(buffer)) is None:
            self._wait(self)
        return size

    def write(self, data: "ReadableBuffer", /) -> int:
        while (size := super().write(data)) is None:
            self._wait(self)
        return size

    def is_ready(self, within: float) -> bool:
        reading, writing = ([self], []) if self.readable() else ([], [self])
        return any(select.select(reading, writing, [], within))


class Channel:
    """A running command. `is_quick` says that it has little to do. `on_tick` is called while it keeps us waiting."""

    def __init__(
        self, command: list[str], peer: Peer, *, is_quick: bool = False, on_tick: Callable[[], object] = lambda: None
    ) -> None:
        self._peer, self._is_quick, self._on_tick = peer, is_quick, on_tick
        self._heard = 0  # How much of its standard error has been read.
        self._waited = 0.0  # For its first reply.
        self._has_pulse, self._held_up_by = False, ""
        self.has_answered = False  # For the caller to set, since a shell's start-up files may print first.
        self._process, stdin, stdout, self._stderr = head_start.start(command)
        self._in, self._out = _Pipe(stdout, "r", self._wait), _Pipe(stdin, "w", self._wait)
        self.reader, self.writer = io.BufferedReader(self._in, _BUFFER), io.BufferedWriter(self._out, _BUFFER)

    def close(self) -> None:
        """End the command. What is still buffered has nowhere to go."""
        self._process.kill()
        self._process.wait()
        for file in (self._out, self._in, self._stderr):
            file.close()

    def has_output(self) -> bool:
        return self._in.is_ready(0)

    def exit_status(self) -> int:
        """Once its output has ended."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(PULSE_WITHIN)
        raise self._give_up(PULSE_WITHIN)

    def failure(self) -> TpiError:
        """Why its output has ended."""
        status = self.exit_status()
        self._stderr.seek(0)
        lines = self._stderr.read().decode(errors="replace").splitlines()
        errors = "\n".join(line for line in lines if not line.startswith(pulse.MARK))
        error = self._peer.explain(status, errors)
        has_timed_out = "timed out" in errors and not self.has_answered  # As ssh says of a new connection.
        if isinstance(error, Unreachable) and (has_timed_out or status == -signal.SIGINT):
            return NoAnswer(str(error))
        return error

    def _wait(self, pipe: _Pipe) -> None:
        silence = 0.0
        while not pipe.is_ready(TICK):
            self._on_tick()
            silence = 0 if self._took_pulse() else silence + TICK
            if self._has_pulse:
                self._mind_pulse(silence)
            if not self.has_answered and (pipe is self._in or not self.has_output()):
                self._mind_first_reply(is_alive=self._has_pulse and silence == 0)

    def _mind_pulse(self, silence: float) -> None:
        if silence >= PULSE_WITHIN:
            raise self._give_up(PULSE_WITHIN)
        if silence >= waiting.SAY_AFTER:
            waiting.say(f"{self._peer.name} to answer")
        elif self._held_up_by:
            waiting.say(f"{self._held_up_by}, on {self._peer.name}")

    def _mind_first_reply(self, is_alive: bool) -> None:
        """A request may take as long as it needs on a machine that is alive, unless it has little to do."""
        self._waited += TICK
        if not self._has_pulse and waiting.is_for_a_passphrase():
            self._waited = 0
        if self._waited >= waiting.SAY_AFTER and not self._has_pulse:
            waiting.say(f"{self._peer.name} to answer")
        elif self._waited >= waiting.SAY_AFTER and is_alive and not self._held_up_by:
            waiting.say(f"{self._peer.name}, which is working on the request")
        limit = QUICK_WITHIN if self._is_quick and not self._has_pulse else BEGINS_WITHIN
        if self._waited >= limit:
            if self._is_quick or not (self._has_pulse or self._peer.is_up()):
                raise self._give_up(limit)
            self._waited = waiting.SAY_AFTER

    def _took_pulse(self) -> bool:
        """Whether there has been one since the last look."""
        descriptor = self._stderr.fileno()
        start = max(self._heard, os.fstat(descriptor).st_size - _BUFFER)
        news, end, _ = os.pread(descriptor, _BUFFER, start).rpartition(b"\n")
        self._heard = start + len(news + end)
        _, mark, last = news.decode(errors="replace").rpartition(pulse.MARK)
        if mark:
            self._has_pulse, self._held_up_by = True, last.partition("\n")[0][:200]
        return bool(mark)

    def _give_up(self, seconds: float) -> NoAnswer:
        self._process.kill()
        self._peer.abandon()
        return NoAnswer(f"No answer from {self._peer.name} for {seconds:g} s. {self._peer.advice}")
