"""Running commands so that none can hang a test, or outlive it."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

limit = 300  # The seconds that a command may take. isolation.py sets it for each test.
started = []  # Those that a test began in the background.


def _descendants(leader):
    """Those of its session too, which is where the children are whose parent has gone."""
    children, found = {}, {leader}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            _, parent, _, session, *_ = path.read_bytes().rpartition(b")")[2].split()
            children.setdefault(int(parent), []).append(pid := int(path.parent.name))
            if int(session) == leader:
                found.add(pid)
    queue = list(found)
    for pid in queue:
        queue += children.pop(pid, [])
    return set(queue)


def _send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


class Process(subprocess.Popen):
    """It and all that it started are killed at its time limit, or when an exception leaves its `with` block."""

    def __init__(self, command, within=None, **options):
        options = {"stdin": subprocess.DEVNULL} | options | {"start_new_session": True}
        super().__init__(list(map(str, command)), **options)
        self.within, self.timed_out = within or limit, False
        self._timer = threading.Timer(self.within, self._time_out)
        self._timer.daemon = True
        self._timer.start()

    def _time_out(self):
        self.timed_out = self.poll() is None
        self.end()

    def end(self):
        """A command that has ended by itself keeps what it meant to leave running, such as a shared SSH connection."""
        self._timer.cancel()
        if self.poll() is not None:
            return
        stopped = set()
        while more := _descendants(self.pid) - stopped:  # Stopped first, so that none forks out of reach.
            _send(more, signal.SIGSTOP)
            stopped |= more
        _send(stopped, signal.SIGKILL)
        self.wait(30)

    def __exit__(self, kind, *rest):
        if kind:
            self.end()
        super().__exit__(kind, *rest)
        self._timer.cancel()


def end_since(count):
    while len(started) > count:
        started.pop().end()


def run(*command, status=0, input=b"", within=None, **options):
    """Gives the ended process, with its `out`, `err` and `text`. `status` None accepts any.

    It prints to files, because a pipe stays open for as long as any of its children has it.
    """
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(input)
        given.seek(0)
        with Process(command, within, **{"stdin": given, "stdout": out, "stderr": err} | options) as process:
            process.wait()
        out.seek(0)
        err.seek(0)
        done = subprocess.CompletedProcess(process.args, process.returncode, out.read(), err.read())
    done.out, done.err = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
    done.text = done.out + done.err
    assert not process.timed_out, f"{done.args} was killed after {process.within:g} s:\n{done.text[-20_000:]}"
    assert status in (None, done.returncode), f"{done.args} exited {done.returncode}:\n{done.text[-20_000:]}"
    return done
