"""Carrying on after an expected error in a step that is repeated, without filling the journal with it."""

import logging
from types import TracebackType


class Tolerated:
    """Like `contextlib.suppress`, but it logs the error. Keep one, and enter it each time that the step runs.

    The error is logged again only if its kind has changed, or the step has succeeded in between.
    """

    def __init__(self, log: logging.Logger, message: str, *errors: type[Exception]) -> None:
        self._log, self._message, self._errors = log, message, errors
        self._last: object = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, self._errors):
            self._last = None
            return False
        # The text is no guide, since it may name a temporary file.
        current = (kind, error.errno if isinstance(error, OSError) else None)
        if current != self._last:
            self._last = current
            self._log.warning("%s: %s", self._message, error)
        return True
