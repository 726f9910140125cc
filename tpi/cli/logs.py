"""Where the client's `logging` goes: to standard error with `--debug`, and otherwise nowhere."""

import logging

from tpi.text import printable


class _Formatter(logging.Formatter):
    """What is logged may have come from a cluster, and must not drive the terminal."""

    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def _to_standard_error(level: int) -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setLevel(level)
    handler.setFormatter(_Formatter("%(levelname)s %(name)s: %(message)s"))
    return handler


def set_up(*, debug: bool) -> None:
    """Other libraries' loggers are left alone: at DEBUG, botocore's would show keys."""
    logger = logging.getLogger("tpi")
    if debug:
        logger.setLevel(logging.DEBUG)
        logger.addHandler(_to_standard_error(logging.DEBUG))
    else:
        logger.addHandler(logging.NullHandler())  # With no handler at all, Python prints warnings.


def show_errors_of(package: str) -> None:
    """Print one package's errors even without `--debug`."""
    logging.getLogger(package).addHandler(_to_standard_error(logging.ERROR))
