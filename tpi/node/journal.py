"""Sends Python's `logging` to the node's journal. Read it with `journalctl --identifier tpi-node`.

Standard output and error are no place for a log: they may be a reply, a job's log or the runner's channel.
"""

import logging
import syslog

IDENTIFIER = "tpi-node"

_PRIORITIES = (
    (logging.CRITICAL, syslog.LOG_CRIT),
    (logging.ERROR, syslog.LOG_ERR),
    (logging.WARNING, syslog.LOG_WARNING),
    (logging.INFO, syslog.LOG_INFO),
)


class JournalHandler(logging.Handler):
    """Writes through syslog(3), which drops a message where there is no journal."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            # syslog(3) takes neither a NUL nor a file name that is not UTF-8.
            message = self.format(record).replace("\0", "\\0").encode(errors="backslashreplace").decode()
        except Exception:  # As in logging's own handlers, a message that cannot be made must not end its caller.
            message = f"A log message at {record.pathname}:{record.lineno} could not be formatted."
        priority = next((priority for level, priority in _PRIORITIES if record.levelno >= level), syslog.LOG_DEBUG)
        # No socket is kept open, since the runner forks and closes descriptors by their numbers.
        syslog.openlog(IDENTIFIER, syslog.LOG_PID, syslog.LOG_DAEMON)
        syslog.syslog(priority, message)
        syslog.closelog()


def install() -> None:
    """Send all that this process logs at INFO or above to the journal."""
    logging.basicConfig(level=logging.INFO, format="%(name)s: %(message)s", handlers=[JournalHandler()])
