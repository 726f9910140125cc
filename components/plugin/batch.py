"""Gathering calls that arrive together, so that one pyinfra run serves many nodes."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class Batcher(Generic[T, R]):
    """Gives `run` all the items that are submitted within `window` seconds of the first."""

    def __init__(self, run: Callable[[list[T]], list[R]], window: float) -> None:
        self._run, self._window = run, window
        self._lock = threading.Lock()
        self._waiting: list[tuple[T, Future[R]]] = []

    def submit(self, item: T) -> R:
        """The first caller waits for company, and then does the work for all."""
        future: Future[R] = Future()
        with self._lock:
            self._waiting.append((item, future))
            leads = len(self._waiting) == 1
        if leads:
            time.sleep(self._window)
            with self._lock:
                batch, self._waiting = self._waiting, []
            try:
                for (_, waiter), result in zip(batch, self._run([item for item, _ in batch]), strict=True):
                    waiter.set_result(result)
            except BaseException as error:
                for _, waiter in batch:
                    if not waiter.done():
                        waiter.set_exception(error)
        return future.result()
