"""Sends Python's `logging` to the node's journal. Read it with `journalctl --identifier tpi-node`.

Standard output and error are no place for a log: they may be a reply, a job's log or the runner's channel.
"""

import logging
import syslog
import time
from collections.abc import Hashable

IDENTIFIER = "tpi-node"
QUIET_FOR = 600

_PRIORITIES = (
    (logging.CRITICAL, syslog.LOG_CRIT),
    (logging.ERROR, syslog.LOG_ERR),
    (logging.WARNING, syslog.LOG_WARNING),
    (logging.INFO, syslog.LOG_INFO),
)


class JournalHandler(logging.Handler):
    """Writes through syslog(3), which drops a message where there is no journal.

    A warning or an error is written at most once in `QUIET_FOR` seconds, so a loop may log a failure at every turn.
    """

    def __init__(self) -> None:
        super().__init__()
        self._written_at: dict[Hashable, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if record.levelno >= logging.WARNING and self._is_repeat(record):
                return
            # syslog(3) takes neither a NUL nor a file name that is not UTF-8.
            message = self.format(record).replace("\0", "\\0").encode(errors="backslashreplace").decode()
        except Exception:  # As in logging's own handlers, a message that cannot be made must not end its caller.
            message = f"A log message at {record.pathname}:{record.lineno} could not be formatted."
        priority = next((priority for level, priority in _PRIORITIES if record.levelno >= level), syslog.LOG_DEBUG)
        # No socket is kept open, since the runner forks and closes descriptors by their numbers.
        syslog.openlog(IDENTIFIER, syslog.LOG_PID, syslog.LOG_DAEMON)
        syslog.syslog(priority, message)
        syslog.closelog()

    def _is_repeat(self, record: logging.LogRecord) -> bool:
        now, error = time.monotonic(), record.exc_info[1] if record.exc_info else None
        key = (record.name, *map(_essence, (record.msg, error, *(record.args or ()))))
        self._written_at = {each: at for each, at in self._written_at.items() if at > now - QUIET_FOR}
        if key in self._written_at:
            return True
        self._written_at[key] = now
        return False


def _essence(value: object) -> Hashable:
    """What makes a part of a message the same as before. An OSError's text may name a new temporary file each time."""
    return value.errno if isinstance(value, OSError) and value.errno else str(value)


def install() -> None:
    """Send all that this process logs at INFO or above to the journal."""
    logging.basicConfig(level=logging.INFO, format="%(name)s: %(message)s", handlers=[JournalHandler()])
