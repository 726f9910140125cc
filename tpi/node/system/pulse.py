"""Telling a client that its request is alive, and what it waits for. See `tpi.formats.pulse`."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

from tpi.formats.pulse import EVERY, MARK

_OVERDUE = 1.5  # Seconds.

_awaited: dict[str, float] = {}  # Since when.


@contextlib.contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """Name this to the client, if it takes long."""
    _awaited[what] = time.monotonic()
    try:
        yield
    finally:
        _awaited.pop(what, None)


def start() -> None:
    threading.Thread(target=_beat, daemon=True).start()


def _beat() -> None:
    with contextlib.suppress(OSError):  # The client has gone.
        while True:
            overdue = [what for what, since in _awaited.copy().items() if time.monotonic() - since > _OVERDUE]
            os.write(2, f"{MARK}{' and '.join(overdue)}\n".encode(errors="replace"))
            time.sleep(EVERY)
