import logging
import syslog

import pytest

from tpi.node import journal


@pytest.fixture
def sent(monkeypatch):
    messages = []
    monkeypatch.setattr(syslog, "syslog", lambda *message: messages.append(message))
    return messages


@pytest.fixture
def log():
    logger = logging.Logger("test")
    logger.addHandler(journal.JournalHandler())
    return logger


def test_a_message_has_its_priority_and_its_traceback(log, sent, capfd):
    log.info("Stopping.")
    log.error("It failed.", exc_info=ValueError("why"))
    assert sent == [(syslog.LOG_INFO, "Stopping."), (syslog.LOG_ERR, "It failed.\nValueError: why")]
    assert capfd.readouterr() == ("", "")


def test_no_message_raises_or_reaches_standard_error(log, sent, capfd):
    log.warning("%s", "a\0\udcff")
    log.warning("%d", "not a number")
    assert sent[0] == (syslog.LOG_WARNING, r"a\0\udcff")
    assert "could not be formatted" in sent[1][1]
    assert capfd.readouterr() == ("", "")
