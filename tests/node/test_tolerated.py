import errno
import logging

import pytest

from tpi.node.tolerated import Tolerated


def test_an_error_is_logged_once_until_it_changes_or_the_step_succeeds(caplog):
    tolerated = Tolerated(logging.getLogger(__name__), "Not written", OSError)
    for number, code in enumerate((errno.ENOSPC, errno.ENOSPC, errno.EIO, None, errno.EIO)):
        with tolerated:
            if code:
                raise OSError(code, f"try {number}")
    assert [message.rpartition("] ")[2] for message in caplog.messages] == ["try 0", "try 2", "try 4"]


def test_other_errors_pass():
    with pytest.raises(KeyError), Tolerated(logging.getLogger(__name__), "Not written", OSError):
        raise KeyError
