"""Where tpi's own logging goes in the processes that Pulumi starts, whose standard error it shows to the user."""

import logging
import os


def is_debugging() -> bool:
    return bool(os.environ.get("TPI_DEBUG"))


def set_up() -> None:
    """Silence it, unless TPI_DEBUG is set. Other libraries' stays as it is, since botocore would log keys."""
    logger = logging.getLogger("tpi")
    if logger.handlers:
        return
    if is_debugging():
        logger.setLevel(logging.DEBUG)
        logger.addHandler(logging.StreamHandler())
    else:
        logger.addHandler(logging.NullHandler())
