"""Running a worker's bash, with its output going to the worker's log, and stopping all that it started."""

import contextlib
import logging
import os
import selectors
import signal
import time
from collections.abc import Callable
from pathlib import Path

from tpi.files import CHUNK
from tpi.node.jobs import masking
from tpi.node.runner import memory, script
from tpi.node.runner.channel import Lines
from tpi.node.system import processes

log = logging.getLogger(__name__)

TICK = 0.2
LEFTOVER_GRACE = 5  # For processes that outlive the last command.
UNKILLABLE_AFTER = 30  # Seconds after SIGKILL, after which a process is given up on.


class Shell:
    """A worker's bash and every process below it. It reaps all children of this process, so there can be only one."""

    def __init__(self, folder: Path, log_file: Path, masker: masking.Masker) -> None:
        self.exit_code: int | None = None  # 128 + N after signal N, as in a shell.
        self.stopped = False  # It was told to stop before it had finished.
        self.log_error: str | None = None
        self.services: set[int] = set()  # Daemons that the other processes need while they stop.
        self.pid = 0
        self._folder, self._orders_given = folder, 0
        self._deadline: float | None = None
        self._log = os.open(log_file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        self._output = masking.Stream(masker)
        self._messages, self._orders = Lines(self._fifo(script.MESSAGES)), self._fifo(script.ORDERS)

    def _fifo(self, name: str) -> int:
        os.mkfifo(self._folder / name, 0o600)
        return os.open(self._folder / name, os.O_RDWR)  # Open at both ends, it blocks nobody and never ends.

    def messages(self) -> list[list[str]]:
        """The lines that the shell has sent since the last call, each split at its spaces."""
        return [line.decode(errors="replace").split() for line in self._messages.read()]

    def source(self, text: str) -> None:
        """Have the shell run this while it waits."""
        self._orders_given += 1
        (path := self._folder / f"order-{self._orders_given}").write_text(text)
        os.write(self._orders, os.fsencode(path) + b"\n")

    def go(self) -> None:
        """Let the shell go on from the barrier at which it waits."""
        os.write(self._orders, script.GO.encode() + b"\n")

    def stop(self, grace: float) -> None:
        """Warn the job, and kill it within `grace` seconds."""
        if self.exit_code is None and not self.stopped:
            self.stopped = True
            try:
                (self._folder / script.STOP).touch()
            except OSError as error:  # The signals still stop it.
                log.warning("A job's shell could not be told to stop: %s", error)
        self._deadline = min(time.monotonic() + grace, self._deadline or float("inf"))

    def write(self, data: bytes) -> None:
        """Add to the log, with no masking."""
        try:
            while data:
                data = data[os.write(self._log, data) :]
        except OSError as error:  # A full disk costs the job part of its log, not its life.
            self.log_error = error.strerror

    def run(
        self, command: list[str], variables: dict[str, str], memory_mb: int, watched: Lines, tick: Callable[[], None]
    ) -> None:
        """Run the shell until no process is left.

        `tick` is called every TICK, and at once when a child ends, or the shell or `watched` has a line.
        """
        processes.adopt_orphans()
        # A pipe, not the log itself: `echo oops > /dev/stderr` would truncate a file.
        output, output_end = os.pipe()
        wakeup, wakeup_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        with memory.killed_before_the_worker(memory_mb):
            self.pid = _spawn(command, variables, output_end)
        os.close(output_end)
        os.set_blocking(output, False)
        self._supervise(output, wakeup, watched, tick)
        self._finish_log(output)
        tick()

    def _supervise(self, output: int, wakeup: int, watched: Lines, tick: Callable[[], None]) -> None:
        """Copy `output` to the log, call `tick`, and signal the processes once they have to stop."""
        warned: set[int] = set()
        next_tick, is_urgent = 0.0, True
        with selectors.DefaultSelector() as selector:
            for descriptor in (output, wakeup, self._messages.reader):
                selector.register(descriptor, selectors.EVENT_READ)
            if not watched.closed:
                selector.register(watched.reader, selectors.EVENT_READ)
            while self._reap():
                now = time.monotonic()
                if is_urgent or now >= next_tick:
                    tick()
                    if watched.closed and watched.reader in selector.get_map():
                        selector.unregister(watched.reader)
                if self.exit_code is not None and not self.stopped:
                    self.stop(LEFTOVER_GRACE)
                if now >= next_tick:
                    next_tick = now + TICK
                    if self._deadline is not None and now >= self._deadline + UNKILLABLE_AFTER:
                        break
                    self._signal(now, warned)
                ready = {key.fd for key, _ in selector.select(TICK)}
                is_urgent = bool(ready - {output})
                if wakeup in ready:
                    os.read(wakeup, CHUNK)
                if output in ready:
                    if data := os.read(output, CHUNK):
                        self.write(self._output.feed(data))
                    else:
                        selector.unregister(output)

    def _finish_log(self, output: int) -> None:
        with contextlib.suppress(BlockingIOError):  # Nothing is left, but an unkillable process holds the pipe.
            self.write(self._output.feed(os.read(output, CHUNK)))
        self.write(self._output.feed(b"", last=True))
        try:
            os.fsync(self._log)
        except OSError as error:
            log.warning("A job's log may not have reached the disk: %s", error)

    def _signal(self, now: float, warned: set[int]) -> None:
        """While stopping: SIGTERM once for each process, and SIGKILL for all from the deadline on."""
        if self._deadline is not None and now >= self._deadline:
            processes.send(processes.descendants(), signal.SIGKILL)
        elif self._deadline is not None:
            fresh = [pid for pid in processes.to_warn(self.services) if pid not in warned]
            processes.send(fresh, signal.SIGTERM)
            warned.update(fresh)

    def _reap(self) -> bool:
        """Collect the children that have ended, and give whether any is left."""
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.pid:
                    code = os.waitstatus_to_exitcode(child[1])
                    self.exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True


def _spawn(command: list[str], variables: dict[str, str], output: int) -> int:
    return os.posix_spawn(
        command[0],
        command,
        variables,
        file_actions=[
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, output, 1),
            (os.POSIX_SPAWN_DUP2, output, 2),
        ],
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGUSR1),  # The runner ignores them.
        setpgroup=0,  # The job's `kill 0` must not reach the runner.
    )
