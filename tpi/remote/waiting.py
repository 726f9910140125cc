"""Telling people what a command is waiting for."""

import contextlib
import os
import sys
import termios
import threading
import time
from collections.abc import Iterator

from tpi import text

SAY_AFTER = 2.5  # Seconds.
_AGAIN_AFTER = 60

is_shown = True  # Or else nobody reads this process's standard error.
_said_at: dict[str, float] = {}


def say(what: str) -> None:
    """Say on standard error what is waited for. Retries and polls do not repeat it within a minute."""
    if is_shown and sys.stderr and time.monotonic() > _said_at.get(what, -_AGAIN_AFTER) + _AGAIN_AFTER:
        _said_at[what] = time.monotonic()
        with contextlib.suppress(OSError, ValueError):  # It is closed.
            sys.stderr.write(f"Waiting for {text.printable(what)}...\n")
            sys.stderr.flush()


@contextlib.contextmanager
def for_(what: str) -> Iterator[None]:
    """Say what a step waits for, if it takes long. The step must have a time limit of its own."""
    timer = threading.Timer(SAY_AFTER, say, [what])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def is_for_a_passphrase() -> bool:
    """Whether the terminal is taking a line without showing it, as when ssh asks for a key's passphrase."""
    try:
        terminal = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        modes: int = termios.tcgetattr(terminal)[3]
    except termios.error:
        return False
    finally:
        os.close(terminal)
    return modes & (termios.ICANON | termios.ECHO) == termios.ICANON
