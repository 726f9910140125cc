"""Running a worker's bash, with its output going to the worker's log, and stopping all that it started."""

import contextlib
import os
import selectors
import signal
import time
from collections.abc import Callable
from pathlib import Path

from tpi.files import CHUNK
from tpi.node.jobs import masking
from tpi.node.runner import script
from tpi.node.runner.channel import Lines
from tpi.node.system import processes

TICK = 0.2
LEFTOVER_GRACE = 5  # For processes that outlive the last command.
UNKILLABLE_AFTER = 30


class Shell:
    """Reaps every child of this process, so there can be only one at a time."""

    def __init__(self, folder: Path, log: Path, masker: masking.Masker) -> None:
        self.exit_code: int | None = None  # 128 + N after signal N, as in a shell.
        self.stopped = False  # It was told to stop before it had finished.
        self.log_error: str | None = None
        self.services: set[int] = set()  # Daemons that the rest need while they stop.
        self.pid = 0
        self._folder, self._orders_given = folder, 0
        self._deadline: float | None = None
        self._log = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        self._output = masking.Stream(masker)
        self._said, self._orders = Lines(self._fifo(script.SAID)), self._fifo(script.ORDERS)

    def _fifo(self, name: str) -> int:
        os.mkfifo(self._folder / name, 0o600)
        return os.open(self._folder / name, os.O_RDWR)  # Open at both ends, it blocks nobody and never ends.

    def said(self) -> list[list[str]]:
        return [line.decode(errors="replace").split() for line in self._said.read()]

    def source(self, text: str) -> None:
        """Have the shell run this while it waits."""
        self._orders_given += 1
        (path := self._folder / f"order-{self._orders_given}").write_text(text)
        os.write(self._orders, os.fsencode(path) + b"\n")

    def go(self) -> None:
        os.write(self._orders, script.GO.encode() + b"\n")

    def stop(self, grace: float) -> None:
        """Warn the job, and kill it within `grace` seconds."""
        if self.exit_code is None and not self.stopped:
            self.stopped = True
            with contextlib.suppress(OSError):
                (self._folder / script.STOP).touch()
        self._deadline = min(time.monotonic() + grace, self._deadline or float("inf"))

    def write(self, data: bytes) -> None:
        try:
            while data:
                data = data[os.write(self._log, data) :]
        except OSError as error:  # A full disk costs the job part of its log, not its life.
            self.log_error = error.strerror

    def run(self, command: list[str], variables: dict[str, str], watched: Lines, attend: Callable[[], None]) -> None:
        """Until no process is left. `attend` is called every tick, and when the shell or `watched` has a line."""
        processes.adopt_orphans()
        # A pipe, not the log itself: `echo oops > /dev/stderr` would truncate a file.
        output, output_end = os.pipe()
        wakeup, wakeup_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.pid = os.posix_spawn(
            command[0],
            command,
            variables,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
                (os.POSIX_SPAWN_DUP2, output_end, 1),
                (os.POSIX_SPAWN_DUP2, output_end, 2),
            ],
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGUSR1),  # The runner ignores them.
            setpgroup=0,  # The job's `kill 0` must not reach the runner.
        )
        os.close(output_end)
        os.set_blocking(output, False)

        warned, next_look, urgent = set[int](), 0.0, True
        with selectors.DefaultSelector() as selector:
            for descriptor in (output, wakeup, self._said.reader, *[watched.reader] * (not watched.closed)):
                selector.register(descriptor, selectors.EVENT_READ)
            while self._reap():
                now = time.monotonic()
                if urgent or now >= next_look:
                    attend()
                    if watched.closed and watched.reader in selector.get_map():
                        selector.unregister(watched.reader)
                if self.exit_code is not None and not self.stopped:
                    self.stop(LEFTOVER_GRACE)
                if now >= next_look:
                    next_look = now + TICK
                    if self._deadline is not None and now >= self._deadline + UNKILLABLE_AFTER:
                        break
                    self._signal(now, warned)
                ready = {key.fd for key, _ in selector.select(TICK)}
                urgent = bool(ready - {output})
                if wakeup in ready:
                    os.read(wakeup, CHUNK)
                if output in ready and (data := os.read(output, CHUNK)):
                    self.write(self._output.feed(data))
                elif output in ready:
                    selector.unregister(output)
        with contextlib.suppress(BlockingIOError):
            self.write(self._output.feed(os.read(output, CHUNK)))
        self.write(self._output.feed(b"", last=True))
        with contextlib.suppress(OSError):
            os.fsync(self._log)
        attend()

    def _signal(self, now: float, warned: set[int]) -> None:
        if self._deadline is not None and now >= self._deadline:
            processes.send(processes.descendants(), signal.SIGKILL)
        elif self._deadline is not None:
            fresh = [pid for pid in processes.to_warn(self.services) if pid not in warned]
            processes.send(fresh, signal.SIGTERM)
            warned.update(fresh)

    def _reap(self) -> bool:
        """Whether any process is left."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.pid:
                    code = os.waitstatus_to_exitcode(child[1])
                    self.exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True
