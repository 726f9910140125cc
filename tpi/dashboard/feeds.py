"""Calling the library, which blocks, from pages, which must not.

Each call has a thread of its own. In a pool, clusters that do not answer would take every place.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from tpi.errors import TpiError, Unreachable

log = logging.getLogger(__name__)

T = TypeVar("T")

_PAUSE_FOR_EACH_SECOND = 4  # So that a page takes no more than a fifth of a core of the login node.
_LONGEST_PAUSE = 15  # Seconds.


def explain(error: Exception) -> str:
    """An error as a page shows it. One that is a bug is logged too."""
    if isinstance(error, TpiError | OSError):
        return str(error)
    log.error("A page failed.", exc_info=error)
    return f"tpi has a bug: {error!r}. Its terminal shows where."


async def in_thread(call: Callable[[], T]) -> T:
    """Await a blocking call."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


class Feed(Generic[T]):
    """The latest answer to a question, which is asked again while a page polls it. An error keeps the last value."""

    def __init__(self, fetch: Callable[[], T], every: float = float("inf")) -> None:
        self._fetch, self.every = fetch, every
        self.value: T | None = None
        self.error: Exception | None = None
        self.message: str | None = None
        self.version = 0  # Counts the changes.
        self._due, self._is_asking = 0.0, False

    def poll(self) -> None:
        """Ask again, in the background, if that is due."""
        if not self._is_asking and time.monotonic() >= self._due:
            self._is_asking, self._due = True, float("inf")
            threading.Thread(target=self._ask, daemon=True).start()

    def refresh(self) -> None:
        """Make the next poll ask."""
        self._due = 0

    def _ask(self) -> None:
        began, before = time.monotonic(), (self.value, self.message)
        try:
            self.value, self.error, self.message = self._fetch(), None, None
        except Exception as error:
            if repr(error) != repr(self.error) or str(error) != str(self.error):  # A bug is logged only once.
                self.message = explain(error)
            self.error = error
        if not self.version or (self.value, self.message) != before:
            self.version += 1
        pause = max(self.every, min(_LONGEST_PAUSE, (time.monotonic() - began) * _PAUSE_FOR_EACH_SECOND))
        if isinstance(self.error, Unreachable):  # That may pass, so even a question that is asked once is asked again.
            pause = min(pause, _LONGEST_PAUSE)
        self._due = min(self._due, time.monotonic() + pause)
        self._is_asking = False
